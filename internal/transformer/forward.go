package transformer

import "lockstep/kernels"

// none is an optional operand that is left out.
var none kernels.Tensor

// Forward runs the plan's forest and returns the normalised hidden rows, ready for the head.
// pages has a row per page. It holds every layer side by side, or, if the forest has all its
// ancestors with it, only one that the layers use in turn.
func (m *Model) Forward(p kernels.Plan, a *Activations, pages kernels.Tensor) kernels.Tensor {
	m.device.Embed(a.layers[0].input, m.embedding, p)
	m.normalise(0, a)
	for layer := range m.blocks {
		m.forwardBlock(layer, p, a, pages)
		m.finishBlock(layer, p, a)
	}
	m.record(len(m.blocks), a)
	return a.normed
}

// Backward adds to grad the adapter's gradient, given a.HiddenGrad. It follows a Forward or Replay
// with the same activations, and uses them up.
func (m *Model) Backward(grad kernels.Tensor, p kernels.Plan, a *Activations, pages kernels.Tensor) {
	m.device.Zero(a.dstream)
	for layer := len(m.blocks) - 1; layer >= 0; layer-- {
		m.device.AddNormBackward(a.dstream, a.dnormed, a.layers[layer+1].input, m.normBefore(layer+1), m.config.Eps)
		m.restore(layer, p, a, pages)
		m.backwardBlock(layer, grad, p, a)
	}
}

// restore brings back a layer's activations, and a.rotated, from wherever they were left.
func (m *Model) restore(layer int, p kernels.Plan, a *Activations, pages kernels.Tensor) {
	switch {
	case a.tape == nil && layer >= a.firstKept:
		m.device.RopeStore(a.rotated, m.layerPages(pages, layer), a.layers[layer].qkv, m.blocks[layer].rope, p)
	case a.tape != nil && m.fetch(layer, a):
		m.attend(layer, p, a, pages) // it has no weights, so it is not worth a place on the tape
	default:
		m.normalise(layer, a)
		m.forwardBlock(layer, p, a, pages)
	}
}

// forwardBlock goes from a.normed, the layer's normalised input, as far as the backward needs.
func (m *Model) forwardBlock(layer int, p kernels.Plan, a *Activations, pages kernels.Tensor) {
	d, b, kept := m.device, &m.blocks[layer], &a.layers[layer]
	d.Linear(kept.qkv, kept.uQKV, a.normed, b.qkv, p)
	m.attend(layer, p, a, pages)
	d.Linear(a.delta, kept.uOut, kept.attended, b.out, p)
	d.AddNorm(a.normed, kept.middle, kept.input, a.delta, b.mlpNorm, m.config.Eps)
	b.mlp.expand(p, a, kept)
}

func (m *Model) attend(layer int, p kernels.Plan, a *Activations, pages kernels.Tensor) {
	kept := &a.layers[layer]
	pages = m.layerPages(pages, layer)
	m.device.RopeStore(a.rotated, pages, kept.qkv, m.blocks[layer].rope, p)
	m.device.Attention(kept.attended, kept.lse, a.rotated, pages, m.blocks[layer].focus, p)
}

// finishBlock goes on from there to the next layer's input, and its norm.
func (m *Model) finishBlock(layer int, p kernels.Plan, a *Activations) {
	d, kept := m.device, &a.layers[layer]
	m.blocks[layer].mlp.contract(p, a, kept)
	m.record(layer, a)
	d.AddNorm(a.normed, a.layers[layer+1].input, kept.middle, a.delta, m.normBefore(layer+1), m.config.Eps)
}

// backwardBlock mirrors both: from a.dstream, which is also the gradient of the MLP's output,
// to a.dnormed. Element-wise results are made again just before they are needed.
func (m *Model) backwardBlock(layer int, grad kernels.Tensor, p kernels.Plan, a *Activations) {
	d, b, kept := m.device, &m.blocks[layer], &a.layers[layer]
	linearBackward := func(dx, dy, u, x kernels.Tensor, l kernels.Linear) {
		d.LinearBackward(dx, grad, a.duLike(u), dy, u, x, l, p)
	}

	d.AddNorm(a.normed, none, kept.middle, none, b.mlpNorm, m.config.Eps)
	b.mlp.backward(grad, p, a, kept)
	d.AddNormBackward(a.dstream, a.dnormed, kept.middle, b.mlpNorm, m.config.Eps)

	linearBackward(a.dattended, a.dstream, kept.uOut, kept.attended, b.out)
	d.AttentionBackward(a.dqkv, a.dattended, kept.attended, kept.lse, a.rotated, b.focus, p)
	d.RopeBackward(a.dqkv, kept.qkv, b.rope, p)
	m.normalise(layer, a)
	dinput := a.dnormed
	if layer == 0 {
		dinput = none // the embedding is frozen
	}
	linearBackward(dinput, a.dqkv, kept.uQKV, a.normed, b.qkv)
}

// normalise sets a.normed from a layer's input.
func (m *Model) normalise(layer int, a *Activations) {
	m.device.AddNorm(a.normed, none, a.layers[layer].input, none, m.normBefore(layer), m.config.Eps)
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
