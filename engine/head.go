package engine

import (
	"iter"
	"slices"

	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
)

// headPass is a micro-batch whose hidden rows are ready for the head.
type headPass struct {
	engine *Engine
	pass
	passBuffers
	hidden kernels.Tensor
}

// scorer takes a micro-batch through the head. Both kinds give the same logprobs, in every bit.
type scorer interface {
	// logprobs sets a value for each target.
	logprobs(logp []float32) error
	// backward sets the gradient of the hidden rows, given the loss's derivative for each target.
	backward(dlogp []float32)
}

// onePass gives each target a row of logits, and computes it once. While a chunk is live it takes the
// logprobs and, for a backward pass, their gradients with respect to the hidden rows.
type onePass struct {
	*headPass
	targetRows  []int32
	targetPicks []kernels.Pick
}

func (h onePass) logprobs(logp []float32) error {
	e := h.engine
	e.device.Upload(h.rows.Buffer(), kernels.Bytes(h.targetRows))
	e.device.Upload(h.picks.Buffer(), kernels.Bytes(h.targetPicks))
	for first := 0; first < h.rows.Rows; first += e.memory.LogitRows {
		count := min(e.memory.LogitRows, h.rows.Rows-first)
		picks, lse := h.picks.SliceRows(first, count), h.lse.SliceRows(first, count)
		logits := e.model.Logits(h.head, h.hidden, h.rows.SliceRows(first, count), transformer.HeadAdapters{})
		e.device.Logprobs(h.logp.SliceRows(first, count), lse, logits, picks)
		if !h.dgathered.Absent() {
			e.model.LogprobsBackward(h.dgathered.SliceRows(first, count), h.head, lse, picks)
		}
	}
	return e.device.Download(kernels.Bytes(logp), h.logp.Buffer())
}

func (h onePass) backward(dlogp []float32) {
	h.engine.device.Upload(h.dlogp.Buffer(), kernels.Bytes(dlogp))
	h.engine.device.GatherBackward(h.activations.HiddenGrad(), h.dgathered, h.rows, h.dlogp)
}

// twoPasses computes a row of logits once for all its targets, and again for the backward pass, where the
// loss is known. The gradient of an adapter on the head needs that. Rows that the loss ignores, such as a
// prompt's, are left out the second time.
type twoPasses struct {
	*headPass
	logitRows []logitRow
}

// logitRow is a hidden row at one temperature, with the tokens that are wanted of it.
type logitRow struct {
	row     int32
	picks   []kernels.Pick
	weights []float32 // of the picks, in a backward pass
}

// logitRows groups what numberTargets returned, and keeps its order.
func logitRows(rows []int32, picks []kernels.Pick) []logitRow {
	var grouped []logitRow
	for first, end := 0, 1; first < len(rows); end++ {
		if end == len(rows) || rows[end] != rows[first] || picks[end].Temperature != picks[first].Temperature {
			grouped = append(grouped, logitRow{row: rows[first], picks: picks[first:end]})
			first = end
		}
	}
	return grouped
}

func (h twoPasses) logprobs(logp []float32) error {
	for chunk := range h.chunks(h.logitRows) {
		logits, _ := h.logits(chunk)
		scored, err := h.score(logits, chunk)
		if err != nil {
			return err
		}
		logp = logp[copy(logp, scored):]
	}
	return nil
}

func (h twoPasses) backward(dlogp []float32) {
	e := h.engine
	weighted := withWeights(h.logitRows, dlogp)
	done := 0
	for chunk := range h.chunks(weighted) {
		_, adapters := h.logits(chunk)
		picks, ends := h.uploadPicks(chunk)
		var weights []float32
		for _, r := range chunk {
			weights = append(weights, r.weights...)
		}
		dgathered := h.dgathered.SliceRows(done, len(chunk))
		e.model.MultiLogprobsBackward(dgathered, h.grad, h.head, picks, ends, upload(e, h.dlogp, weights), adapters)
		done += len(chunk)
	}
	ones := upload(e, h.dlogp, slices.Repeat([]float32{1}, done))
	e.device.GatherBackward(h.activations.HiddenGrad(), h.dgathered.SliceRows(0, done), h.uploadRows(weighted), ones)
}

// withWeights gives the rows their shares of dlogp, and drops those that get only zeros.
func withWeights(rows []logitRow, dlogp []float32) []logitRow {
	var weighted []logitRow
	for _, r := range rows {
		r.weights, dlogp = dlogp[:len(r.picks)], dlogp[len(r.picks):]
		if slices.ContainsFunc(r.weights, func(weight float32) bool { return weight != 0 }) {
			weighted = append(weighted, r)
		}
	}
	return weighted
}

// chunks divides rows into runs whose logits and picks fit the buffers.
func (h *headPass) chunks(rows []logitRow) iter.Seq[[]logitRow] {
	return func(yield func([]logitRow) bool) {
		first, picks := 0, 0
		for i, r := range rows {
			if i-first == h.engine.memory.LogitRows || picks+len(r.picks) > h.picks.Rows {
				if !yield(rows[first:i]) {
					return
				}
				first, picks = i, 0
			}
			picks += len(r.picks)
		}
		if first < len(rows) {
			yield(rows[first:])
		}
	}
}

func (h *headPass) logits(chunk []logitRow) (kernels.Tensor, transformer.HeadAdapters) {
	e := h.engine
	adapters := transformer.LoadHeadAdapters(e.headPlan, slices.Repeat([]*lora.Snapshot{h.snapshot}, len(chunk)))
	return e.model.Logits(h.head, h.hidden, h.uploadRows(chunk), adapters), adapters
}

// score returns the logprobs of a chunk's picks.
func (h *headPass) score(logits kernels.Tensor, chunk []logitRow) ([]float32, error) {
	picks, ends := h.uploadPicks(chunk)
	h.engine.device.MultiLogprobs(h.logp.SliceRows(0, picks.Rows), logits, picks, ends)
	logp := make([]float32, picks.Rows)
	return logp, h.engine.device.Download(kernels.Bytes(logp), h.logp.Buffer())
}

func (h *headPass) uploadRows(rows []logitRow) kernels.Tensor {
	numbers := make([]int32, len(rows))
	for i, r := range rows {
		numbers[i] = r.row
	}
	return upload(h.engine, h.rows, numbers)
}

func (h *headPass) uploadPicks(chunk []logitRow) (picks, ends kernels.Tensor) {
	var all []kernels.Pick
	counts := make([]int32, len(chunk))
	for i, r := range chunk {
		all = append(all, r.picks...)
		counts[i] = int32(len(all))
	}
	ends = kernels.View(h.lse.Buffer(), kernels.I32, len(chunk), 1) // only onePass keeps an lse
	return upload(h.engine, h.picks, all), upload(h.engine, ends, counts)
}

// upload sets the first rows of dst, one for each value, and returns them.
func upload[T kernels.Element](e *Engine, dst kernels.Tensor, values []T) kernels.Tensor {
	dst = dst.SliceRows(0, len(values))
	e.device.Upload(dst.Buffer(), kernels.Bytes(values))
	return dst
}
