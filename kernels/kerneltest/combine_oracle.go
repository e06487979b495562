package kerneltest

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// combine adds up each row's slots in order. step is the multiply-add.
func combine(slots, weights *mat.Dense, step func(weight, x, sum float64) float64) *mat.Dense {
	rows, count := weights.Dims()
	width := shapeOf(slots).cols / count
	dst := mat.NewDense(rows, width, nil)
	for slot := range count {
		dst.Apply(func(i, j int, sum float64) float64 { return step(weights.At(i, slot), slots.At(i, slot*width+j), sum) }, dst)
	}
	return dst
}

// fma32 is fp32's fused multiply-add, but for a double rounding about once in 2^29 calls.
func fma32(a, b, c float64) float64 { return round(kernels.F32, math.FMA(a, b, c)) }

func combineBackward(ddst, slots, weights *mat.Dense) (dslots, dweights estimate) {
	rows, count := weights.Dims()
	width := shapeOf(ddst).cols
	scaled := zerosLike(slots)
	scaled.Apply(func(i, j int, _ float64) float64 { return weights.At(i, j/width) * ddst.At(i, j%width) }, scaled)
	dweights = newEstimate(rows, count)
	for i := range rows {
		for slot := range count {
			a, b := ddst.RawRowView(i), slots.RawRowView(i)[slot*width:][:width]
			dweights.set(i, slot, floats.Dot(a, b), sumError(width)*floats.Norm(a, 2)*floats.Norm(b, 2))
		}
	}
	return within(scaled, ulp), dweights
}
