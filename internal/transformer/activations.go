package transformer

import (
	"lockstep/kernels"
	"lockstep/model"
)

// Activations holds the buffers of a pass over a fixed number of rows. It decides what the backward
// pass finds kept and what it recomputes; the results are the same bits either way.
type Activations struct {
	// layers has one more element, whose input is the residual stream leaving the model.
	layers    []layerActivations
	firstKept int // earlier layers share its details

	// The tape that Forward records on or Backward reads, if any, and each row's place on it.
	tape     *Tape
	tapeRows kernels.Tensor

	// Cheap to make again, so never kept.
	normed, rotated, gated, delta kernels.Tensor

	gradients
	routing
}

// layerActivations is what a layer's backward needs. The u tensors are x·Aᵀ of each matmul.
type layerActivations struct {
	essentials
	details
}

// essentials is what the rest of a layer can be computed from, without its last matmul.
type essentials struct {
	essentialRows kernels.Tensor // the others, side by side
	input, uDown  kernels.Tensor // only a dense MLP uses uDown
}

type details struct {
	detailRows                               kernels.Tensor // the results of matmuls, side by side
	qkv, middle, gateUp, uQKV, uOut, uGateUp kernels.Tensor
	attended, lse                            kernels.Tensor
}

// gradients holds the backward pass's buffers.
type gradients struct {
	dstream, dnormed, dgated, dattended, dqkv, du kernels.Tensor
}

// routing holds what sparse layers need besides. None of it is kept: the experts' outputs are the largest
// result of a layer and, per byte, the cheapest to make again.
type routing struct {
	logits, choices, weights, uExpertDown kernels.Tensor
	// slots has the experts' outputs. In a backward pass it has one more, for the router's share of dnormed.
	slots             kernels.Tensor
	dlogits, dweights kernels.Tensor
}

// Pass describes the buffers that NewActivations, NewHead and NewTape lay out.
type Pass struct {
	DType kernels.DType
	Rows  int
	Rank  int // the forest's
	// KeptLayers is the number of layers whose backward needs no second forward. For activations it is 0
	// in a pass without a backward, and otherwise at least 1.
	KeptLayers int
	Replay     bool // the layers come from a tape, one at a time
}

func (p Pass) essentialWidths(c model.Config) []int { return []int{c.Hidden, p.Rank} }

func (p Pass) detailWidths(c model.Config) []int {
	return []int{c.Heads.QKVWidth(), c.Hidden, 2 * gatedWidth(c), 3 * p.Rank, p.Rank, max(2, c.Mixture.Active) * p.Rank}
}

// gatedWidth returns the most results of the gate in a row. Layers share buffers, which fit either kind of MLP.
func gatedWidth(c model.Config) int { return max(c.FFN, c.Mixture.Active*c.ExpertFFN) }

func paddedExperts(c model.Config) int { return kernels.RoundUp(c.Mixture.Experts, kernels.Align) }

// rowAlign, in elements, starts every row of a joined tensor on a cache line.
const rowAlign = 64

// joined returns a tensor that holds parts of the given widths side by side, so that one copy moves
// them all, and the parts.
func (p Pass) joined(arena *kernels.Arena, widths []int) (whole kernels.Tensor, parts []kernels.Tensor) {
	total := 0
	for _, width := range widths {
		total += width
	}
	whole = arena.Tensor(p.DType, p.Rows, kernels.RoundUp(total, rowAlign)).SliceCols(0, total)
	first := 0
	for _, width := range widths {
		parts = append(parts, whole.SliceCols(first, width))
		first += width
	}
	return whole, parts
}

// NewActivations takes a pass's buffers from the arena.
func NewActivations(arena *kernels.Arena, c model.Config, p Pass) *Activations {
	rows := func(width int) kernels.Tensor { return arena.Tensor(p.DType, p.Rows, width) }
	a := &Activations{
		normed:    rows(c.Hidden),
		rotated:   rows(c.Heads.QKVWidth()),
		gated:     rows(gatedWidth(c)),
		delta:     rows(c.Hidden),
		firstKept: c.Layers - p.KeptLayers,
	}
	var layer layerActivations
	for i := range c.Layers + 1 {
		if i == 0 || p.KeptLayers > 0 && !p.Replay {
			layer.essentials = newEssentials(arena, c, p)
		}
		if i == 0 || i > a.firstKept && i < c.Layers {
			layer.details = newDetails(arena, c, p)
		}
		a.layers = append(a.layers, layer)
	}
	if p.KeptLayers > 0 {
		a.gradients = gradients{
			dstream:   rows(c.Hidden),
			dnormed:   rows(c.Hidden),
			dgated:    rows(gatedWidth(c)),
			dattended: rows(c.Heads.QueryWidth()),
			dqkv:      rows(c.Heads.QKVWidth()),
			du:        rows(max(kernels.MaxParts, c.Mixture.Active) * p.Rank),
		}
	}
	if c.Mixture.Experts > 0 {
		a.routing = newRouting(arena, c, p)
	}
	return a
}

func newRouting(arena *kernels.Arena, c model.Config, p Pass) routing {
	active := c.Mixture.Active
	r := routing{
		logits:      arena.Tensor(kernels.F32, p.Rows, paddedExperts(c)),
		choices:     arena.Tensor(kernels.I32, p.Rows, active),
		weights:     arena.Tensor(kernels.F32, p.Rows, active),
		uExpertDown: arena.Tensor(p.DType, p.Rows, active*p.Rank),
	}
	slots := active
	if p.KeptLayers > 0 {
		slots++
		r.dlogits = arena.Tensor(p.DType, p.Rows, paddedExperts(c)).SliceCols(0, c.Mixture.Experts)
		r.dweights = arena.Tensor(kernels.F32, p.Rows, active)
	}
	r.slots = arena.Tensor(p.DType, p.Rows, slots*c.Hidden)
	return r
}

func newEssentials(arena *kernels.Arena, c model.Config, p Pass) essentials {
	whole, parts := p.joined(arena, p.essentialWidths(c))
	return essentials{essentialRows: whole, input: parts[0], uDown: parts[1]}
}

func newDetails(arena *kernels.Arena, c model.Config, p Pass) details {
	whole, parts := p.joined(arena, p.detailWidths(c))
	d := details{detailRows: whole, attended: arena.Tensor(p.DType, p.Rows, c.Heads.QueryWidth())}
	d.qkv, d.middle, d.gateUp = parts[0], parts[1], parts[2]
	d.uQKV, d.uOut, d.uGateUp = parts[3], parts[4], parts[5]
	if p.KeptLayers > 0 {
		d.lse = arena.Tensor(kernels.F32, p.Rows, c.Heads.Query)
	}
	return d
}

// rank returns the forest's.
func (l *layerActivations) rank() int { return l.uOut.Cols }

// HiddenGrad returns the tensor in which Backward expects the gradient of Forward's result.
func (a *Activations) HiddenGrad() kernels.Tensor { return a.dnormed }

// duLike returns a buffer for the gradient of u.
func (a *Activations) duLike(u kernels.Tensor) kernels.Tensor { return a.du.SliceCols(0, u.Cols) }
