package kerneltest

import (
	"fmt"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

const normEps = 0x1p-17

func normChecks(size Size) []Check {
	var checks []Check
	for _, s := range sized(size, []shape{{1, 8}, {5, 72}, {37, 576}, {3, 2568}}, []shape{{1031, 1024}, {70, 4096}, {9, 8200}}) {
		checks = append(checks,
			newCheck(fmt.Sprint("AddNorm/", s), func(r *rig) { checkAddNorm(r, s, false) }),
			newCheck(fmt.Sprint("AddNorm/in-place/", s), func(r *rig) { checkAddNorm(r, s, true) }),
			newCheck(fmt.Sprint("AddNorm/no-delta/", s), func(r *rig) { checkNorm(r, s) }),
			newCheck(fmt.Sprint("AddNormBackward/", s), func(r *rig) { checkNormBackward(r, s) }),
		)
	}
	return append(checks,
		newCheck("AddNorm/bits/any-batch", checkNormInAnyBatch),
		repeatCheck("AddNormBackward", func(r *rig) { checkNormBackward(r, shape{37, 328}) }),
	)
}

// normInput has a second row so small that eps matters, and a third of zeros.
func (r *rig) normInput(s shape) *mat.Dense {
	x := r.activations(s.rows, s.cols)
	if s.rows > 2 {
		floats.Scale(0x1p-9, x.RawRowView(1))
		clear(x.RawRowView(2))
	}
	return x
}

func checkAddNorm(r *rig, s shape, inPlace bool) {
	x, delta, weight := r.normInput(s), r.normInput(s), r.normWeight(s.cols)
	dst, sum := r.inout(delta), r.inout(x)
	xIn, deltaIn := sum, dst
	if !inPlace {
		dst, sum = r.output(s.rows, s.cols), r.output(s.rows, s.cols)
		xIn, deltaIn = r.input(x), r.input(delta)
	}
	r.AddNorm(dst, sum, xIn, deltaIn, r.denseInput(kernels.F32, weight), normEps)
	x.Add(x, delta)
	roundedSum := r.expect("sum", sum, within(x, ulp))
	r.expect("dst", dst, within(rmsNorm(roundedSum, weight, normEps), sumError(s.cols)))
}

func checkNorm(r *rig, s shape) {
	x, weight := r.normInput(s), r.normWeight(s.cols)
	dst := r.output(s.rows, s.cols)
	r.AddNorm(dst, absent, r.input(x), absent, r.denseInput(kernels.F32, weight), normEps)
	r.expect("dst", dst, within(rmsNorm(x, weight, normEps), sumError(s.cols)))
}

func checkNormBackward(r *rig, s shape) {
	sum, weight := r.normInput(s), r.normWeight(s.cols)
	ddst, before := r.activations(s.rows, s.cols), r.activations(s.rows, s.cols)
	dsum := r.inout(before)
	r.AddNormBackward(dsum, r.input(ddst), r.input(sum), r.denseInput(kernels.F32, weight), normEps)
	want := rmsNormBackward(ddst, sum, weight, normEps)
	want.Add(want, before)
	r.expect("dsum", dsum, withinRow(want, sumError(s.cols)))
}

func checkNormInAnyBatch(r *rig) {
	const cols = 328
	x, delta := r.input(r.activations(batchRows, cols)), r.input(r.activations(batchRows, cols))
	weight := r.denseInput(kernels.F32, r.normWeight(cols))
	requireAnyBatch(func(first, count int) *mat.Dense {
		dst, sum, again := r.output(count, cols), r.output(count, cols), r.output(count, cols)
		r.AddNorm(dst, sum, x.SliceRows(first, count), delta.SliceRows(first, count), weight, normEps)
		// A layer that is recomputed normalises the stored sum.
		r.AddNorm(again, absent, sum, absent, weight, normEps)
		requireSameBits("the norm of the stored sum", r.read(again), r.read(dst))
		return sideBySide(r.read(dst), r.read(sum))
	})
}
