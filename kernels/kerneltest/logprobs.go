package kerneltest

import (
	"fmt"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

var temperatures = []float32{1, 0.7, 1.3, 0.05, 4}

func logprobsChecks(size Size) []Check {
	var checks []Check
	for _, s := range sized(size, []shape{{1, 1}, {5, 3}, {37, 251}, {5, 9001}}, []shape{{11, 151936}, {70, 49153}, {1030, 512}}) {
		checks = append(checks,
			newCheck(fmt.Sprint("Logprobs/", s), func(r *rig) { checkLogprobs(r, s) }),
			newCheck(fmt.Sprint("LogprobsBackward/", s), func(r *rig) { checkLogprobsBackward(r, s) }),
		)
	}
	for _, vocab := range sized(size, []int{77}, []int{20011}) {
		name := fmt.Sprint("Logprobs/bits/any-batch/", vocab)
		checks = append(checks, newCheck(name, func(r *rig) { checkLogprobsInAnyBatch(r, vocab) }))
	}
	return checks
}

// scored returns logits and picks. Two rows are shifted until exp overflows and underflows, and in
// the first the last token holds much of the probability.
func (r *rig) scored(s shape) (*mat.Dense, []kernels.Pick) {
	logits := r.random(kernels.F32, s.rows, s.cols, 3)
	logits.Set(0, s.cols-1, floats.Max(logits.RawRowView(0)))
	if s.rows > 2 {
		floats.AddConst(200, logits.RawRowView(1))
		floats.AddConst(-200, logits.RawRowView(2))
	}
	picks := make([]kernels.Pick, s.rows)
	for i := range picks {
		picks[i] = kernels.Pick{Token: int32(r.rng.IntN(s.cols)), Temperature: temperatures[i%len(temperatures)]}
	}
	picks[0].Token = int32(s.cols - 1)
	return rounded(kernels.F32, logits), picks
}

func (r *rig) logits(values *mat.Dense, a access) kernels.Tensor {
	return r.place(kernels.F32, shapeOf(values), strided, a, values)
}

func (r *rig) score(logits *mat.Dense, picks []kernels.Pick) (logp, lse kernels.Tensor) {
	logp, lse = r.denseOutput(kernels.F32, len(picks), 1), r.denseOutput(kernels.F32, len(picks), 1)
	r.Logprobs(logp, lse, r.logits(logits, readOnly), r.records(kernels.Bytes(picks), kernels.PickWidth))
	return logp, lse
}

func checkLogprobs(r *rig, s shape) {
	logits, picks := r.scored(s)
	logp, lse := r.score(logits, picks)
	wantLogp, wantLSE := logprobs(logits, picks)
	r.expect("lse", lse, wantLSE)
	r.expect("logp", logp, wantLogp)
}

func checkLogprobsBackward(r *rig, s shape) {
	logits, picks := r.scored(s)
	_, exact := logprobs(logits, picks)
	lse := rounded(kernels.F32, exact.value)
	lseIn, picksIn := r.denseInput(kernels.F32, lse), r.records(kernels.Bytes(picks), kernels.PickWidth)
	dlogits := r.output(s.rows, s.cols)
	r.LogprobsBackward(dlogits, r.logits(logits, readOnly), lseIn, picksIn)
	got := r.expect("dlogits", dlogits, logprobsBackward(logits, lse, picks))
	if r.dtype == kernels.F32 {
		inPlace := r.logits(logits, writable)
		r.LogprobsBackward(inPlace, inPlace, lseIn, picksIn)
		requireSameBits("dlogits in place", r.read(inPlace), got)
	}
}

func checkLogprobsInAnyBatch(r *rig, vocab int) {
	logits, picks := r.scored(shape{batchRows, vocab})
	requireAnyBatch(func(first, count int) *mat.Dense {
		logp, lse := r.score(rowsOf(logits, first, count), picks[first:first+count])
		return sideBySide(r.read(logp), r.read(lse))
	})
}
