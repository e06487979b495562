package transformer

import (
	"slices"

	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// Head holds the buffers for one chunk of logits. Only rows that predict a wanted token reach it, a
// chunk at a time, so that logit memory does not grow with the batch.
type Head struct {
	gathered, u, du kernels.Tensor
	logits, dlogits kernels.Tensor // as wide as the padded vocabulary
}

// NewHead takes buffers for p.Rows rows of logits from the arena. p.Rank is 0 if no adapter changes the head.
func NewHead(arena *kernels.Arena, c model.Config, p Pass) *Head {
	h := &Head{
		gathered: arena.Tensor(p.DType, p.Rows, c.Hidden),
		u:        arena.Tensor(p.DType, p.Rows, p.Rank),
		logits:   arena.Tensor(kernels.F32, p.Rows, paddedVocab(c)),
	}
	if p.KeptLayers > 0 {
		h.du, h.dlogits = arena.Tensor(p.DType, p.Rows, p.Rank), h.logits
		if p.DType != kernels.F32 {
			h.dlogits = arena.Tensor(p.DType, p.Rows, paddedVocab(c))
		}
	}
	return h
}

func paddedVocab(c model.Config) int { return kernels.RoundUp(c.Vocab, kernels.Align) }

// HeadAdapters gives each row of logits its adapter. The zero value gives none any. Equal values stand for
// equal launches, so a graph can be keyed by one.
type HeadAdapters struct {
	plan  kernels.Plan
	shape kernels.Shape
	rank  int
}

// HeadLimits returns the limits of the plan that LoadHeadAdapters needs. The head has a plan of its own,
// because rows of logits are not the rows of the batch.
func HeadLimits(c model.Config, rows, adapters, rank int) kernels.Limits {
	return kernels.Limits{
		Heads: c.Heads, Width: max(c.Hidden, paddedVocab(c)), Context: 1,
		Rows: rows, Segments: rows, Adapters: adapters, Rank: rank,
	}
}

// LoadHeadAdapters loads p with a snapshot, or nil, for each row of logits. If none of them adapts the head,
// it does not use p.
func LoadHeadAdapters(p kernels.Plan, snapshots []*lora.Snapshot) HeadAdapters {
	if !slices.ContainsFunc(snapshots, (*lora.Snapshot).AdaptsHead) {
		return HeadAdapters{}
	}
	// A matmul reads neither tokens nor pages. Rows that share no page give one Shape for each number of rows.
	f := &kernels.Forest{Segments: make([]kernels.Segment, len(snapshots))}
	token, pages := []int32{0}, make([]int32, len(snapshots))
	for row, s := range snapshots {
		pages[row] = int32(row)
		f.Segments[row] = kernels.Segment{Parent: kernels.None, Adapter: kernels.None, Tokens: token, Pages: pages[row : row+1]}
		if s.AdaptsHead() {
			f.Segments[row].Adapter = f.Slot(s.View())
		}
	}
	return HeadAdapters{plan: p, shape: p.Load(f), rank: f.Rank()}
}

func (a HeadAdapters) thin(t kernels.Tensor, rows int) kernels.Tensor {
	return t.SliceRows(0, rows).SliceCols(0, a.rank)
}

// Logits returns the logits of the hidden rows that rows names. They last until h is used again.
func (m *Model) Logits(h *Head, hidden, rows kernels.Tensor, a HeadAdapters) kernels.Tensor {
	gathered, logits := h.gathered.SliceRows(0, rows.Rows), m.unpadded(h.logits, rows.Rows)
	m.device.Gather(gathered, hidden, rows)
	if a.plan == nil {
		m.device.Linear(logits, none, gathered, m.head, nil)
	} else {
		m.device.Linear(h.logits.SliceRows(0, rows.Rows), a.thin(h.u, rows.Rows), gathered, m.adaptedHead, a.plan)
	}
	return logits
}

// LogprobsBackward sets dgathered to the gradient of each picked logprob with respect to its hidden
// row, using up the logits in h, which no adapter changed. It does not depend on the loss, which later only
// scales its rows.
func (m *Model) LogprobsBackward(dgathered kernels.Tensor, h *Head, lse, picks kernels.Tensor) {
	dlogits := m.unpadded(h.dlogits, picks.Rows)
	m.device.LogprobsBackward(dlogits, m.unpadded(h.logits, picks.Rows), lse, picks)
	m.device.LinearBackward(dgathered, none, none, dlogits, none, none, m.head, nil)
}

// MultiLogprobsBackward sets dgathered to the gradient of the weighted sum of the picked logprobs, using up
// the logits in h, and adds to grad that of the head's adapter, if there is one.
func (m *Model) MultiLogprobsBackward(dgathered, grad kernels.Tensor, h *Head, picks, ends, weights kernels.Tensor, a HeadAdapters) {
	rows := ends.Rows
	dlogits := h.dlogits.SliceRows(0, rows)
	m.device.MultiLogprobsBackward(dlogits, m.unpadded(h.logits, rows), picks, ends, weights)
	if a.plan == nil {
		m.device.LinearBackward(dgathered, none, none, m.unpadded(dlogits, rows), none, none, m.head, nil)
	} else {
		m.device.LinearBackward(dgathered, grad, a.thin(h.du, rows), dlogits, a.thin(h.u, rows), h.gathered.SliceRows(0, rows), m.adaptedHead, a.plan)
	}
}

func (m *Model) unpadded(logits kernels.Tensor, rows int) kernels.Tensor {
	return logits.SliceRows(0, rows).SliceCols(0, m.config.Vocab)
}
