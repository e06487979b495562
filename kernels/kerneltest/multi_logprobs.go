package kerneltest

import (
	"fmt"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// picksPerRow are taken in turn, as far as the vocabulary allows. One is more than a block has threads.
var picksPerRow = []int{3, 1, 530, 2, 20}

func multiLogprobsChecks(size Size) []Check {
	var checks []Check
	for _, s := range sized(size, []shape{{1, 1}, {5, 3}, {17, 251}, {3, 4104}}, []shape{{2, 151936}, {300, 61}}) {
		checks = append(checks,
			newCheck(fmt.Sprint("MultiLogprobs/bits/as-Logprobs/", s), func(r *rig) { checkMultiLogprobs(r, s) }),
			newCheck(fmt.Sprint("MultiLogprobsBackward/", s), func(r *rig) { checkMultiLogprobsBackward(r, s) }),
		)
	}
	return append(checks, repeatCheck("MultiLogprobsBackward", func(r *rig) { checkMultiLogprobsBackward(r, shape{5, 603}) }))
}

// manyPicks is logits with several picks on a row.
type manyPicks struct {
	logits      *mat.Dense
	byRow       [][]kernels.Pick
	picks, ends kernels.Tensor
}

func (r *rig) newManyPicks(s shape) manyPicks {
	logits, firsts := r.scored(s)
	m := manyPicks{logits: logits}
	var all []kernels.Pick
	ends := mat.NewDense(s.rows, 1, nil)
	for row, first := range firsts {
		own := []kernels.Pick{first}
		for _, step := range r.rng.Perm(s.cols - 1)[:min(picksPerRow[row%len(picksPerRow)], s.cols)-1] {
			own = append(own, kernels.Pick{Token: (first.Token + 1 + int32(step)) % int32(s.cols), Temperature: first.Temperature})
		}
		m.byRow, all = append(m.byRow, own), append(all, own...)
		ends.Set(row, 0, float64(len(all)))
	}
	m.picks, m.ends = r.records(kernels.Bytes(all), kernels.PickWidth), r.denseInput(kernels.I32, ends)
	return m
}

// checkMultiLogprobs asks Logprobs, which has its own oracle, for the first and last picks of each row.
func checkMultiLogprobs(r *rig, s shape) {
	m := r.newManyPicks(s)
	logp := r.denseOutput(kernels.F32, m.picks.Rows, 1)
	r.MultiLogprobs(logp, r.logits(m.logits, readOnly), m.picks, m.ends)
	for _, last := range []int{0, 1} {
		all, got := r.read(logp), mat.NewDense(s.rows, 1, nil)
		var picks []kernels.Pick
		first := 0
		for row, own := range m.byRow {
			at := last * (len(own) - 1)
			picks = append(picks, own[at])
			got.Set(row, 0, all.At(first+at, 0))
			first += len(own)
		}
		want, _ := r.score(m.logits, picks)
		requireSameBits("logp against Logprobs", got, r.read(want))
	}
	r.expect("logp", logp, multiLogprobs(m.logits, m.byRow))
}

func checkMultiLogprobsBackward(r *rig, s shape) {
	m := r.newManyPicks(s)
	weights := r.random(kernels.F32, m.picks.Rows, 1, 1)
	weightsIn, width := r.denseInput(kernels.F32, weights), kernels.RoundUp(s.cols, kernels.Align)
	dlogits := r.output(s.rows, width)
	r.MultiLogprobsBackward(dlogits, r.logits(m.logits, readOnly), m.picks, m.ends, weightsIn)
	got := r.expect("dlogits", dlogits, multiLogprobsBackward(m.logits, m.byRow, weights.RawMatrix().Data))
	if r.dtype == kernels.F32 {
		logits := r.logits(m.logits, writable)
		inPlace := logits
		inPlace.Cols = width
		r.MultiLogprobsBackward(inPlace, logits, m.picks, m.ends, weightsIn)
		requireSameBits("dlogits in place", r.read(inPlace), got)
	}
}
