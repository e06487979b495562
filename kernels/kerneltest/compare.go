package kerneltest

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

const (
	// ulp is the largest relative error of one fp32 operation that truncates, as tensor cores do.
	ulp = 0x1p-23
	// negligible lets a back end flush what is near the bottom of fp32's range.
	negligible = 1e-30
)

// roundoff is the largest relative error of rounding to the nearest value of dtype.
func roundoff(dtype kernels.DType) float64 {
	if dtype == kernels.BF16 {
		return 0x1p-8
	}
	return 0x1p-24
}

// sumError bounds the error of an fp32 sum, relative to the sum of its terms' magnitudes. Rounding
// errors add like a random walk, and the constant covers the operations before and after the sum.
func sumError(terms int) float64 {
	return (8 + math.Sqrt(float64(terms))) * ulp
}

// estimate is the oracle's result, and how far from it correct arithmetic may land before the final rounding.
type estimate struct{ value, slack *mat.Dense }

func newEstimate(rows, cols int) estimate {
	return estimate{mat.NewDense(rows, cols, nil), mat.NewDense(rows, cols, nil)}
}

// within allows each value a relative error.
func within(value *mat.Dense, relative float64) estimate {
	return estimate{mat.DenseCopyOf(value), mapped(value, func(x float64) float64 { return relative * math.Abs(x) })}
}

// withinRow allows an error relative to the largest value of each row, for results in which terms cancel.
func withinRow(value *mat.Dense, relative float64) estimate {
	slack := zerosLike(value)
	for i := range shapeOf(value).rows {
		floats.AddConst(relative*floats.Norm(value.RawRowView(i), math.Inf(1)), slack.RawRowView(i))
	}
	return estimate{value, slack}
}

func (e estimate) set(i, j int, value, slack float64) {
	e.value.Set(i, j, value)
	e.slack.Set(i, j, slack)
}

func (e estimate) rows(first, count int) estimate {
	return estimate{rowsOf(e.value, first, count), rowsOf(e.slack, first, count)}
}

func (e estimate) cols(first, count int) estimate {
	return estimate{colsOf(e.value, first, count), colsOf(e.slack, first, count)}
}

// expect compares a tensor with the oracle, and returns what it holds.
func (r *rig) expect(name string, t kernels.Tensor, want estimate) *mat.Dense {
	got := r.read(t)
	r.expectValues(name, got, t.DType, want)
	return got
}

func (r *rig) expectValues(name string, got *mat.Dense, dtype kernels.DType, want estimate) {
	r.results = append(r.results, got)
	s := shapeOf(want.value)
	wrong, first := 0, ""
	for i := range s.rows {
		for j, value := range want.value.RawRowView(i) {
			slack := want.slack.At(i, j)
			tolerance := slack + roundoff(dtype)*(math.Abs(value)+slack) + negligible
			if x := got.At(i, j); finite(x) && math.Abs(x-value) <= tolerance {
				continue
			}
			if wrong++; wrong == 1 {
				first = fmt.Sprintf("%s[%d,%d] = %.9g, want %.9g ± %.2g", name, i, j, got.At(i, j), value, tolerance)
			}
		}
	}
	if wrong > 0 {
		fail("%s (%d of %v values are wrong)", first, wrong, s)
	}
}

func requireSameBits(name string, got, want *mat.Dense) {
	for i := range shapeOf(want).rows {
		for j, value := range want.RawRowView(i) {
			if x := got.At(i, j); !finite(x) || math.Float64bits(x) != math.Float64bits(value) {
				fail("%s: [%d,%d] = %.9g, want the bits of %.9g", name, i, j, x, value)
			}
		}
	}
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// batchRows is the size of the batch that requireAnyBatch cuts up.
const batchRows = 300

// requireAnyBatch requires that compute gives a row the same bits in batches of every size class.
func requireAnyBatch(compute func(first, count int) *mat.Dense) {
	whole := compute(0, batchRows)
	for _, w := range [][2]int{{0, 1}, {131, 1}, {299, 1}, {3, 5}, {60, 12}, {90, 24}, {17, 41}, {101, 70}, {160, 135}} {
		first, count := w[0], w[1]
		name := fmt.Sprintf("%d rows from row %d, without the rest of the batch", count, first)
		requireSameBits(name, compute(first, count), rowsOf(whole, first, count))
	}
}
