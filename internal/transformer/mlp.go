package transformer

import "lockstep/kernels"

// mlp is the second half of a block. It is cut where the backward pass stops recomputing.
type mlp interface {
	// expand sets kept.gateUp from a.normed.
	expand(p kernels.Plan, a *Activations, kept *layerActivations)
	// contract follows expand, and sets a.delta.
	contract(p kernels.Plan, a *Activations, kept *layerActivations)
	// backward sets a.dnormed from a.dstream and a.normed, and uses up kept.gateUp.
	backward(grad kernels.Tensor, p kernels.Plan, a *Activations, kept *layerActivations)
}

// denseMLP sends every row through the same weights.
type denseMLP struct {
	device       kernels.Backend
	gateUp, down kernels.Linear
}

// own returns the columns that this MLP uses of the buffers.
func (m *denseMLP) own(a *Activations, kept *layerActivations) (gateUp, uGateUp, gated kernels.Tensor) {
	width := m.down.Weight.Cols
	return kept.gateUp.SliceCols(0, 2*width), kept.uGateUp.SliceCols(0, 2*kept.rank()), a.gated.SliceCols(0, width)
}

func (m *denseMLP) expand(p kernels.Plan, a *Activations, kept *layerActivations) {
	gateUp, uGateUp, _ := m.own(a, kept)
	m.device.Linear(gateUp, uGateUp, a.normed, m.gateUp, p)
}

func (m *denseMLP) contract(p kernels.Plan, a *Activations, kept *layerActivations) {
	gateUp, _, gated := m.own(a, kept)
	m.device.SwiGLU(gated, gateUp, kernels.Gate{})
	m.device.Linear(a.delta, kept.uDown, gated, m.down, p)
}

func (m *denseMLP) backward(grad kernels.Tensor, p kernels.Plan, a *Activations, kept *layerActivations) {
	d := m.device
	gateUp, uGateUp, gated := m.own(a, kept)
	dgated, dgateUp := a.dgated.SliceCols(0, gated.Cols), gateUp
	d.SwiGLU(gated, gateUp, kernels.Gate{})
	d.LinearBackward(dgated, grad, a.duLike(kept.uDown), a.dstream, kept.uDown, gated, m.down, p)
	d.SwiGLUBackward(dgateUp, dgated, gateUp, kernels.Gate{})
	d.LinearBackward(a.dnormed, grad, a.duLike(uGateUp), dgateUp, uGateUp, a.normed, m.gateUp, p)
}

// sparseMLP sends each row through the experts that a frozen router chooses, one in each of gate.Slots slots.
type sparseMLP struct {
	device       kernels.Backend
	router       kernels.Linear // with the rows of zeros that give its bias an aligned width
	normalise    bool
	gate         kernels.Gate
	gateUp, down kernels.Experts
}

// own returns the columns that this MLP uses of the buffers.
func (m *sparseMLP) own(a *Activations, kept *layerActivations) (gateUp, uGateUp, gated, outputs kernels.Tensor) {
	slots := func(t kernels.Tensor, width int) kernels.Tensor { return t.SliceCols(0, m.gate.Slots*width) }
	down := m.down.Weights.First
	return slots(kept.gateUp, 2*down.Cols), slots(kept.uGateUp, kept.rank()), slots(a.gated, down.Cols), slots(a.slots, down.Rows)
}

// route chooses the experts for a.normed, and returns their logits.
func (m *sparseMLP) route(p kernels.Plan, a *Activations) kernels.Tensor {
	logits := a.logits.SliceCols(0, m.down.Weights.Count)
	m.device.Linear(a.logits, none, a.normed, m.router, nil)
	m.device.Route(a.choices, a.weights, logits, m.normalise, p)
	return logits
}

func (m *sparseMLP) expand(p kernels.Plan, a *Activations, kept *layerActivations) {
	gateUp, uGateUp, _, _ := m.own(a, kept)
	m.route(p, a)
	m.device.ExpertLinear(gateUp, uGateUp, a.normed, m.gateUp, p)
}

func (m *sparseMLP) contract(p kernels.Plan, a *Activations, kept *layerActivations) {
	m.device.Combine(a.delta, m.outputs(p, a, kept), a.weights)
}

// outputs finishes each slot's expert.
func (m *sparseMLP) outputs(p kernels.Plan, a *Activations, kept *layerActivations) kernels.Tensor {
	gateUp, _, gated, outputs := m.own(a, kept)
	m.device.SwiGLU(gated, gateUp, m.gate)
	m.device.ExpertLinear(outputs, a.uExpertDown, gated, m.down, p)
	return outputs
}

// backward routes again. The router's input has the same bits as in the forward, so its choices are the same.
func (m *sparseMLP) backward(grad kernels.Tensor, p kernels.Plan, a *Activations, kept *layerActivations) {
	d := m.device
	gateUp, uGateUp, gated, slots := m.own(a, kept)
	dgated, dgateUp, du := a.dgated.SliceCols(0, gated.Cols), gateUp, a.duLike(uGateUp)
	logits := m.route(p, a)
	d.CombineBackward(slots, a.dweights, a.dstream, m.outputs(p, a, kept), a.weights)
	d.ExpertLinearBackward(dgated, grad, du, slots, a.uExpertDown, gated, m.down, p)
	d.SwiGLUBackward(dgateUp, dgated, gateUp, m.gate)

	// The input's gradient is the sum of a slot from each expert, and one from the router.
	d.ExpertLinearBackward(slots, grad, du, dgateUp, uGateUp, a.normed, m.gateUp, p)
	d.RouteBackward(a.dlogits, a.dweights, a.choices, logits, m.normalise, p)
	router := kernels.Linear{Weight: m.router.Weight.FirstRows(logits.Cols)}
	d.LinearBackward(a.slots.SliceCols(slots.Cols, a.dnormed.Cols), none, none, a.dlogits, none, none, router, nil)
	d.Combine(a.dnormed, a.slots, none)
}
