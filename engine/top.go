package engine

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"

	"lockstep/kernels"
	"lockstep/lora"
)

// Alternative is a token that could stand in a target's place.
type Alternative struct {
	Token   int32
	Logprob float32
}

// Top returns, for each of d's targets, the k likeliest tokens at its position, or the whole vocabulary if
// that is smaller. The likeliest comes first, and among equals the lowest. Their logprobs have the bits that
// Score gives.
func (e *Engine) Top(ctx context.Context, s *lora.Snapshot, d Datum, k int) ([][]Alternative, error) {
	p := pass{snapshot: s, data: []Datum{d}, top: min(k, e.config.Vocab)}
	if p.top < 1 || p.top > e.memory.MaxRows {
		return nil, fmt.Errorf("the number of likeliest tokens must be from 1 to %d, not %d", e.memory.MaxRows, k)
	}
	if err := e.checkData(p.data); err != nil {
		return nil, err
	}
	p.alternatives = make([][]Alternative, len(slices.Collect(d.targets())))
	if _, err := e.forwardOnly(ctx, p); err != nil {
		return nil, err
	}
	return p.alternatives, nil
}

// findTop fills the pass's alternatives. The host chooses the tokens, and the device scores them.
func (h *headPass) findTop(batch *microBatch, rows []logitRow) error {
	for i := range rows {
		rows[i].picks = slices.Repeat(rows[i].picks[:1], h.top)
	}
	byRow := map[int32][]Alternative{}
	for chunk := range h.chunks(rows) {
		logits, _ := h.logits(chunk)
		if err := h.pickLargest(chunk, logits); err != nil {
			return err
		}
		logp, err := h.score(logits, chunk)
		if err != nil {
			return err
		}
		for i, r := range chunk {
			for j, pick := range r.picks {
				byRow[r.row] = append(byRow[r.row], Alternative{Token: pick.Token, Logprob: logp[i*h.top+j]})
			}
		}
	}
	for i, t := range batch.members[0].targets {
		h.alternatives[i] = slices.Clone(byRow[t.row])
	}
	return nil
}

// pickLargest sets the tokens of the chunk's picks.
func (h *headPass) pickLargest(chunk []logitRow, logits kernels.Tensor) error {
	values := make([]float32, logits.Cols)
	for i, r := range chunk {
		if err := h.engine.device.Download(kernels.Bytes(values), logits.SliceRows(i, 1).Buffer()); err != nil {
			return err
		}
		for j, token := range largest(values, len(r.picks)) {
			r.picks[j].Token = token
		}
	}
	return nil
}

// largest returns the indices of the k largest values, from the largest down. NaN counts as the least.
func largest(values []float32, k int) []int32 {
	best := make([]int32, 0, k+1)
	for index, value := range values {
		if len(best) == k && !cmp.Less(values[best[k-1]], value) {
			continue
		}
		place := sort.Search(len(best), func(i int) bool { return cmp.Less(values[best[i]], value) })
		best = slices.Insert(best, place, int32(index))
		best = best[:min(len(best), k)]
	}
	return best
}
