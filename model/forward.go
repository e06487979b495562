package model

import "lockstep/kernels"

// none is an optional operand that is left out.
var none kernels.Tensor

// Forward runs the plan's forest and returns the normalised hidden rows, ready for the head.
// pages has a row per page. It holds every layer side by side, or, if the forest has all its
// ancestors with it, only one that the layers use in turn.
func (m *Model) Forward(p kernels.Plan, a *Activations, pages kernels.Tensor) kernels.Tensor {
	m.device.Embed(a.inputs[0], m.embedding, p)
	m.device.AddNorm(a.normed, none, a.inputs[0], none, m.normBefore(0), m.config.Eps)
	for layer := range m.blocks {
		m.forwardBlock(layer, p, a, pages)
		m.device.AddNorm(a.normed, a.inputs[layer+1], a.layers[layer].middle, a.delta, m.normBefore(layer+1), m.config.Eps)
	}
	return a.normed
}

// Backward adds to grad the adapter's gradient, given a.HiddenGrad. It follows a Forward with the
// same arguments, and uses the activations up.
func (m *Model) Backward(grad kernels.Tensor, p kernels.Plan, a *Activations, pages kernels.Tensor) {
	m.device.Zero(a.dstream)
	for layer := len(m.blocks) - 1; layer >= 0; layer-- {
		m.device.AddNormBackward(a.dstream, a.dnormed, a.inputs[layer+1], m.normBefore(layer+1), m.config.Eps)
		if layer < a.firstKept {
			m.device.AddNorm(a.normed, none, a.inputs[layer], none, m.normBefore(layer), m.config.Eps)
			m.forwardBlock(layer, p, a, pages)
		}
		m.backwardBlock(layer, grad, p, a, pages)
	}
}

// forwardBlock goes from a.normed, the layer's normalised input, to a.delta, the MLP's output.
func (m *Model) forwardBlock(layer int, p kernels.Plan, a *Activations, pages kernels.Tensor) {
	d, b, kept := m.device, &m.blocks[layer], &a.layers[layer]
	pages = m.layerPages(pages, layer)

	d.Linear(kept.qkv, kept.uQKV, a.normed, b.qkv, p)
	d.RopeStore(a.rotated, pages, kept.qkv, b.rope, p)
	d.Attention(kept.attended, kept.lse, a.rotated, pages, p)
	d.Linear(a.delta, kept.uOut, kept.attended, b.out, p)

	d.AddNorm(a.normed, kept.middle, a.inputs[layer], a.delta, b.mlpNorm, m.config.Eps)
	d.Linear(kept.gateUp, kept.uGateUp, a.normed, b.gateUp, p)
	d.SwiGLU(a.gated, kept.gateUp)
	d.Linear(a.delta, kept.uDown, a.gated, b.down, p)
}

// backwardBlock mirrors forwardBlock: from a.dstream, which is also the gradient of the MLP's output,
// to a.dnormed. Element-wise results are made again just before they are needed.
func (m *Model) backwardBlock(layer int, grad kernels.Tensor, p kernels.Plan, a *Activations, pages kernels.Tensor) {
	d, b, kept := m.device, &m.blocks[layer], &a.layers[layer]
	linearBackward := func(dx, dy, u, x kernels.Tensor, l kernels.Linear) {
		d.LinearBackward(dx, grad, a.du.SliceCols(0, u.Cols), dy, u, x, l, p)
	}

	d.SwiGLU(a.gated, kept.gateUp)
	linearBackward(a.dgated, a.dstream, kept.uDown, a.gated, b.down)
	dgateUp := kept.gateUp
	d.SwiGLUBackward(dgateUp, a.dgated, kept.gateUp)
	d.AddNorm(a.normed, none, kept.middle, none, b.mlpNorm, m.config.Eps)
	linearBackward(a.dnormed, dgateUp, kept.uGateUp, a.normed, b.gateUp)
	d.AddNormBackward(a.dstream, a.dnormed, kept.middle, b.mlpNorm, m.config.Eps)

	linearBackward(a.dattended, a.dstream, kept.uOut, kept.attended, b.out)
	d.RopeStore(a.rotated, m.layerPages(pages, layer), kept.qkv, b.rope, p)
	d.AttentionBackward(a.dqkv, a.dattended, kept.attended, kept.lse, a.rotated, p)
	d.RopeBackward(a.dqkv, kept.qkv, b.rope, p)
	d.AddNorm(a.normed, none, a.inputs[layer], none, b.attentionNorm, m.config.Eps)
	dinput := a.dnormed
	if layer == 0 {
		dinput = none // the embedding is frozen
	}
	linearBackward(dinput, a.dqkv, kept.uQKV, a.normed, b.qkv)
}

// normBefore returns the weight of the norm that feeds a layer or, past the last one, the head.
func (m *Model) normBefore(layer int) kernels.Tensor {
	if layer == len(m.blocks) {
		return m.finalNorm
	}
	return m.blocks[layer].attentionNorm
}

func (m *Model) layerPages(pages kernels.Tensor, layer int) kernels.Tensor {
	width := m.config.Heads.PageWidth()
	if pages.Cols == width {
		return pages
	}
	return pages.SliceCols(layer*width, width)
}
