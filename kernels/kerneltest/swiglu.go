package kerneltest

import (
	"fmt"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// swigluError covers a few operations and an exponential, whose error grows with its argument.
const swigluError = 32 * ulp

func swigluChecks(size Size) []Check {
	var checks []Check
	for _, s := range sized(size, []shape{{1, 8}, {7, 200}, {35, 1096}}, []shape{{515, 3072}, {9, 12288}}) {
		checks = append(checks,
			newCheck(fmt.Sprint("SwiGLU/", s), func(r *rig) { checkSwiGLU(r, s) }),
			newCheck(fmt.Sprint("SwiGLUBackward/", s), func(r *rig) { checkSwiGLUBackward(r, s) }),
		)
	}
	return append(checks, newCheck("SwiGLU/bits/any-batch", checkSwiGLUInAnyBatch))
}

// gateUp starts with gates at which a careless sigmoid overflows.
func (r *rig) gateUp(s shape) *mat.Dense {
	values := r.random(r.dtype, s.rows, 2*s.cols, 2)
	copy(values.RawRowView(0), []float64{-200, 200, -96, 96, 0})
	return values
}

func checkSwiGLU(r *rig, s shape) {
	gateUp, dst := r.gateUp(s), r.output(s.rows, s.cols)
	r.SwiGLU(dst, r.input(gateUp), kernels.Gate{})
	r.expect("dst", dst, within(swiglu(gateUp), swigluError))
}

func checkSwiGLUBackward(r *rig, s shape) {
	gateUp, ddst := r.gateUp(s), r.activations(s.rows, s.cols)
	dgateUp, inPlace := r.output(s.rows, 2*s.cols), r.inout(gateUp)
	r.SwiGLUBackward(dgateUp, r.input(ddst), r.input(gateUp), kernels.Gate{})
	r.SwiGLUBackward(inPlace, r.input(ddst), inPlace, kernels.Gate{})
	got := r.expect("dgateUp", dgateUp, withinRow(swigluBackward(ddst, gateUp), swigluError))
	requireSameBits("dgateUp in place", r.read(inPlace), got)
}

func checkSwiGLUInAnyBatch(r *rig) {
	const cols = 72
	gateUp := r.input(r.gateUp(shape{batchRows, cols}))
	requireAnyBatch(func(first, count int) *mat.Dense {
		dst := r.output(count, cols)
		r.SwiGLU(dst, gateUp.SliceRows(first, count), kernels.Gate{})
		return r.read(dst)
	})
}
