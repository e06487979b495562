package kerneltest

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

func packedChecks(size Size) []Check {
	var checks []Check
	for _, f := range []kernels.Format{kernels.NF4, kernels.MXFP4} {
		checks = append(checks, newCheck(fmt.Sprint("UploadPacked/", f), func(r *rig) { checkEveryScale(r, f) }))
		checks = append(checks, packedConformance(size, f)...)
		checks = append(checks, packedEquality(size, f)...)
	}
	return checks
}

func packedConformance(size Size, f kernels.Format) []Check {
	var checks []Check
	block := f.Block()
	for _, c := range sized(size, []trainingCase{
		{1, block, widths{8}, adapterCase{rank: 16}},
		{5, 17 * block, widths{40, 16, 16}, adapterCase{32, []int{1}}},
		{41, 3 * block, widths{136}, adapterCase{rank: 16}},
		{133, block, widths{88, 56}, adapterCase{rank: 16}},
	}, []trainingCase{
		{1, 4096, widths{1024, 256, 256}, adapterCase{rank: 32}},
		{7, 12288, widths{264}, adapterCase{rank: 32}},
		{130, 2880, widths{1032}, adapterCase{rank: 16}},
		{2100, 2 * block, widths{520, 520}, adapterCase{rank: 48}},
		{1700, 1024, widths{72, 40}, adapterCase{rank: 32}},
	}) {
		checks = append(checks,
			newCheck(fmt.Sprintf("Linear/packed/%v/%v", f, c), func(r *rig) {
				checkLinear(r, r.newPackedLayer(c.linear(), f), []run{{c.rows, 0}})
			}),
			newCheck(fmt.Sprintf("LinearBackward/packed/%v/%v", f, c), func(r *rig) {
				checkLinearBackward(r, r.newPackedLayer(c.linear(), f), c, true)
			}),
		)
	}
	return checks
}

func packedEquality(size Size, f kernels.Format) []Check {
	mixed := linearCase{3 * f.Block(), widths{24, 8, 8}, true, mixedAdapters}
	checks := []Check{newCheck(fmt.Sprintf("Linear/bits/packed/%v/any-batch", f), func(r *rig) {
		checkLinearInAnyBatch(r, r.newPackedLayer(mixed, f))
	})}
	for _, c := range sized(size,
		[]headCase{{1, 9 * f.Block(), 77}, {19, 5 * f.Block(), 1}, {70, 3 * f.Block(), 133}},
		[]headCase{{1, 1024, 4099}, {24, 2880, 1024}, {1030, 576, 1001}},
	) {
		name := fmt.Sprintf("Linear/bits/packed/%v/decoded/%v", f, c)
		checks = append(checks, newCheck(name, func(r *rig) { checkPackedAgainstPlain(r, c, f) }))
	}
	return checks
}

// checkEveryScale reads a matrix back through Linear. Its scales cover fp32's range, and zero.
func checkEveryScale(r *rig, f kernels.Format) {
	const exponents = 255
	var codes, scales []byte
	for exponent := range exponents {
		if f == kernels.NF4 {
			scales = appendFloat(scales, math.Float32frombits(uint32(exponent)<<23|uint32(exponent)*0x7a31))
		} else {
			scales = append(scales, byte(exponent))
		}
		for i := range f.Block() / 2 {
			pair := byte((i+exponent)%16 | (15-i%16)<<4)
			if f == kernels.MXFP4 && exponent >= exponents-2 {
				pair &= 0xbb // larger levels would overflow
			}
			codes = append(codes, pair)
		}
	}
	w := r.unpack(f, shape{exponents, f.Block()}, codes, scales)
	identity := mat.NewDense(f.Block(), f.Block(), nil)
	for i := range f.Block() {
		identity.Set(i, i, 1)
	}
	got := r.place(kernels.F32, shape{f.Block(), exponents}, strided, writable, nil)
	r.Linear(got, absent, r.input(identity), kernels.Linear{Weight: r.stack(w).First}, nil)
	r.expect("the transposed weights", got, within(mat.DenseCopyOf(w.values.T()), 0))
}

// checkPackedAgainstPlain requires, in both directions, the bits of a Plain matrix of the decoded values.
// NF4's values are bf16 only if the activations are; otherwise the oracle has to do.
func checkPackedAgainstPlain(r *rig, c headCase, f kernels.Format) {
	l := r.newPackedLayer(linearCase{inputs: c.hidden, parts: widths{c.vocab}}, f)
	x, dy := r.activations(c.rows, c.hidden), r.activations(c.rows, c.vocab)
	both := func() (dst, dx *mat.Dense) {
		gradient := r.output(c.rows, c.hidden)
		r.LinearBackward(gradient, absent, absent, r.input(dy), absent, absent, l.device, nil)
		return r.expect("dst", r.logitsOf(l, r.input(x)), baseLinear(x, l.weight, nil)),
			r.expect("dx", gradient, product(1, dy, l.weight))
	}
	dst, dx := both()
	if f == kernels.NF4 && r.dtype != kernels.BF16 {
		return
	}
	l.device.Weight = r.matrix(l.weight)
	plainDst, plainDX := both()
	requireSameBits("dst against the plain matrix", dst, plainDst)
	requireSameBits("dx against the plain matrix", dx, plainDX)
}
