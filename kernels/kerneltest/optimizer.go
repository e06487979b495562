package kerneltest

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

func optimizerChecks(size Size) []Check {
	var checks []Check
	for _, s := range sized(size, []shape{{1, 8}, {3, 200}, {1, 70_008}}, []shape{{1, 1_200_008}}) {
		checks = append(checks,
			newCheck(fmt.Sprint("Zero/", s), func(r *rig) { checkZero(r, s) }),
			newCheck(fmt.Sprint("Convert/", s), func(r *rig) { checkConvert(r, s) }),
			newCheck(fmt.Sprint("SumSquares/", s), func(r *rig) { checkSumSquares(r, s) }),
			newCheck(fmt.Sprint("AdamW/", s), func(r *rig) { checkAdamW(r, s) }),
		)
	}
	return append(checks, repeatCheck("SumSquares", func(r *rig) { checkSumSquares(r, shape{1, 9000}) }))
}

func checkZero(r *rig, s shape) {
	for _, dtype := range []kernels.DType{kernels.F32, kernels.BF16, kernels.I32} {
		dst := r.denseOutput(dtype, s.rows, s.cols)
		r.Zero(dst)
		requireSameBits(dtype.String(), r.read(dst), mat.NewDense(s.rows, s.cols, nil))
	}
}

func checkConvert(r *rig, s shape) {
	src := r.random(kernels.F32, s.rows, s.cols, 1)
	ties := []float64{1 + 0x1p-8, 1 + 0x3p-8, -1 - 0x1p-8, 2 - 0x1p-8}
	copy(src.RawRowView(0), ties)
	dst := r.denseOutput(r.dtype, s.rows, s.cols)
	r.Convert(dst, r.denseInput(kernels.F32, src))
	requireSameBits("dst", r.read(dst), rounded(r.dtype, src))
}

func checkSumSquares(r *rig, s shape) {
	x := r.random(kernels.F32, s.rows, s.cols, 1)
	x.Set(s.rows-1, s.cols-1, 30) // so that a dropped tail shows
	dst := r.denseOutput(kernels.F32, 1, kernels.SquareSums)
	r.SumSquares(dst, r.denseInput(kernels.F32, x))
	values := x.RawMatrix().Data
	want := within(column([]float64{floats.Dot(values, values)}), sumError(len(values)/kernels.SquareSums))
	r.expectValues("the total", column([]float64{mat.Sum(r.read(dst))}), kernels.F32, want)
}

// adamState is what AdamW reads and writes.
type adamState struct{ weights, moment1, moment2, grad *mat.Dense }

// newAdamState has gradients of many sizes, down to those at which eps decides, and starts with the
// zeros that pad a rank.
func (r *rig) newAdamState(s shape) adamState {
	random := func() *mat.Dense { return r.random(kernels.F32, s.rows, s.cols, 1) }
	state := adamState{random(), random(), random(), random()}
	for i := range s.rows {
		for j := range s.cols {
			size := math.Ldexp(1, -r.rng.IntN(32))
			state.grad.Set(i, j, size*state.grad.At(i, j))
			state.moment1.Set(i, j, size*state.moment1.At(i, j))
			state.moment2.Set(i, j, round(kernels.F32, size*size*(1+math.Abs(state.moment2.At(i, j)))))
		}
	}
	for _, m := range []*mat.Dense{state.weights, state.moment1, state.moment2, state.grad} {
		m.Set(0, 0, 0)
	}
	return state
}

// step is the oracle for AdamW.
func (a adamState) step(o kernels.AdamW) (weights, moment1, moment2 estimate) {
	s := shapeOf(a.weights)
	weights, moment1, moment2 = newEstimate(s.rows, s.cols), newEstimate(s.rows, s.cols), newEstimate(s.rows, s.cols)
	rate, beta1, beta2 := float64(o.LearningRate), float64(o.Beta1), float64(o.Beta2)
	const relative = 8 * ulp
	for i := range s.rows {
		for j := range s.cols {
			g := float64(o.GradScale) * a.grad.At(i, j)
			m := beta1*a.moment1.At(i, j) + (1-beta1)*g
			v := beta2*a.moment2.At(i, j) + (1-beta2)*g*g
			stepSize := rate / float64(o.Correction1) / (math.Sqrt(v/float64(o.Correction2)) + float64(o.Eps))
			decayed := a.weights.At(i, j) * (1 - rate*float64(o.WeightDecay))
			terms := math.Abs(a.moment1.At(i, j)) + math.Abs(g)
			moment1.set(i, j, m, relative*terms)
			moment2.set(i, j, v, relative*v)
			weights.set(i, j, decayed-stepSize*m, relative*(math.Abs(decayed)+stepSize*terms))
		}
	}
	return weights, moment1, moment2
}

func checkAdamW(r *rig, s shape) {
	o := kernels.AdamW{
		LearningRate: 0.05, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8, WeightDecay: 0.1,
		Correction1: 1 - 0.9*0.9*0.9, Correction2: 1 - 0.95*0.95*0.95, GradScale: 0.6,
	}
	state := r.newAdamState(s)
	weights, grad := r.denseInout(state.weights), r.denseInout(state.grad)
	moment1, moment2 := r.denseInout(state.moment1), r.denseInout(state.moment2)
	r.AdamW(weights, moment1, moment2, grad, o)
	wantWeights, wantMoment1, wantMoment2 := state.step(o)
	r.expect("moment1", moment1, wantMoment1)
	r.expect("moment2", moment2, wantMoment2)
	r.expect("weights", weights, wantWeights)
	requireSameBits("grad", r.read(grad), zerosLike(state.grad))
}
