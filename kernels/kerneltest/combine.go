package kerneltest

import (
	"fmt"

	"lockstep/kernels"
)

type combineCase struct{ rows, slots, width int }

func (c combineCase) String() string { return fmt.Sprintf("%dx%dx%d", c.rows, c.slots, c.width) }

func combineChecks(size Size) []Check {
	var checks []Check
	for _, c := range sized(size,
		[]combineCase{{1, 1, 8}, {3, 4, 2088}, {37, 3, 72}, {5, kernels.MaxActive + 1, 40}},
		[]combineCase{{130, 8, 2048}, {70, 5, 2880}},
	) {
		checks = append(checks,
			newCheck(fmt.Sprint("Combine/", c), func(r *rig) { checkCombine(r, c) }),
			newCheck(fmt.Sprint("CombineBackward/", c), func(r *rig) { checkCombineBackward(r, c) }),
		)
	}
	return append(checks, repeatCheck("CombineBackward", func(r *rig) { checkCombineBackward(r, combineCase{9, 3, 1096}) }))
}

// checkCombine can require the very bits, because the contract fixes every operation.
func checkCombine(r *rig, c combineCase) {
	slots, weights := r.activations(c.rows, c.slots*c.width), r.random(kernels.F32, c.rows, c.slots, 1)
	input, weighted, plain := r.input(slots), r.output(c.rows, c.width), r.output(c.rows, c.width)
	r.Combine(weighted, input, r.denseInput(kernels.F32, weights))
	requireSameBits("dst", r.read(weighted), rounded(r.dtype, combine(slots, weights, fma32)))
	r.Combine(plain, input, absent)
	ones := mapped(weights, func(float64) float64 { return 1 })
	requireSameBits("dst without weights", r.read(plain), rounded(r.dtype, combine(slots, ones, fma32)))
}

func checkCombineBackward(r *rig, c combineCase) {
	ddst, slots := r.activations(c.rows, c.width), r.activations(c.rows, c.slots*c.width)
	weights := r.random(kernels.F32, c.rows, c.slots, 1)
	wantSlots, wantWeights := combineBackward(ddst, slots, weights)
	check := func(where string, dslots, slots kernels.Tensor) {
		dweights := r.denseOutput(kernels.F32, c.rows, c.slots)
		r.CombineBackward(dslots, dweights, r.input(ddst), slots, r.denseInput(kernels.F32, weights))
		r.expect("dslots"+where, dslots, wantSlots)
		r.expect("dweights"+where, dweights, wantWeights)
	}
	check("", r.output(c.rows, c.slots*c.width), r.input(slots))
	both := r.inout(slots)
	check(" in place", both, both)
}
