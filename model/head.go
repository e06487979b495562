package model

import "lockstep/kernels"

// Head holds the buffers for one chunk of logits. Only rows that predict a wanted token reach it, a
// chunk at a time, so that logit memory does not grow with the batch.
type Head struct {
	gathered, logits, dlogits kernels.Tensor
}

// NewHead takes buffers for p.Rows rows of logits from the arena.
func NewHead(arena *kernels.Arena, c Config, p Pass) *Head {
	logits := func(dtype kernels.DType) kernels.Tensor {
		return arena.Tensor(dtype, p.Rows, kernels.RoundUp(c.Vocab, kernels.Align)).SliceCols(0, c.Vocab)
	}
	h := &Head{gathered: arena.Tensor(p.DType, p.Rows, c.Hidden), logits: logits(kernels.F32)}
	h.dlogits = h.logits
	if p.KeptLayers > 0 && p.DType != kernels.F32 {
		h.dlogits = logits(p.DType)
	}
	return h
}

// Logits returns the logits of the hidden rows that rows names. They last until h is used again.
func (m *Model) Logits(h *Head, hidden, rows kernels.Tensor) kernels.Tensor {
	gathered := h.gathered.SliceRows(0, rows.Rows)
	logits := h.logits.SliceRows(0, rows.Rows)
	m.device.Gather(gathered, hidden, rows)
	m.device.Linear(logits, none, gathered, m.head, nil)
	return logits
}

// LogprobsBackward sets dgathered to the gradient of each picked logprob with respect to its hidden
// row, using up the logits in h. It does not depend on the loss, which later only scales its rows.
func (m *Model) LogprobsBackward(dgathered kernels.Tensor, h *Head, lse, picks kernels.Tensor) {
	dlogits := h.dlogits.SliceRows(0, picks.Rows)
	m.device.LogprobsBackward(dlogits, h.logits.SliceRows(0, picks.Rows), lse, picks)
	m.device.LinearBackward(dgathered, none, none, dlogits, none, none, m.head, nil)
}
