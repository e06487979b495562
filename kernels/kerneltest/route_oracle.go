package kerneltest

import (
	"cmp"
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

// router chooses experts from logits.
type router struct {
	active    int
	normalise bool
}

func withoutNaN(logits []float64) []float64 {
	z := slices.Clone(logits)
	for i, x := range z {
		if math.IsNaN(x) {
			z[i] = math.Inf(-1)
		}
	}
	return z
}

// choose returns a row's experts.
func (o router) choose(logits []float64) []int {
	z, experts := withoutNaN(logits), make([]int, len(logits))
	for i := range experts {
		experts[i] = i
	}
	slices.SortStableFunc(experts, func(a, b int) int { return cmp.Compare(z[b], z[a]) })
	return experts[:o.active]
}

// softmax returns a row's probability for every expert, and their relative errors.
func (o router) softmax(logits []float64) (p, relative []float64) {
	z, chosen := withoutNaN(logits), o.choose(logits)
	for expert := range z {
		if o.normalise && !slices.Contains(chosen, expert) {
			z[expert] = math.Inf(-1)
		}
	}
	p, relative = make([]float64, len(z)), make([]float64, len(z))
	logSum := floats.LogSumExp(z)
	for expert, x := range z {
		if !math.IsInf(x, -1) {
			p[expert], relative[expert] = math.Exp(x-logSum), sumError(len(z))+exponentError(x, logSum)
		}
	}
	return p, relative
}

func (o router) forward(logits *mat.Dense) (choices *mat.Dense, weights estimate) {
	rows := shapeOf(logits).rows
	choices, weights = mat.NewDense(rows, o.active, nil), newEstimate(rows, o.active)
	for i := range rows {
		p, relative := o.softmax(logits.RawRowView(i))
		for slot, expert := range o.choose(logits.RawRowView(i)) {
			choices.Set(i, slot, float64(expert))
			weights.set(i, slot, p[expert], p[expert]*relative[expert])
		}
	}
	return choices, weights
}

func (o router) backward(dweights, logits *mat.Dense) estimate {
	dlogits := newEstimate(logits.Dims())
	for i := range shapeOf(logits).rows {
		p, relative := o.softmax(logits.RawRowView(i))
		dp, mean, magnitude := make([]float64, len(p)), 0.0, 0.0
		for slot, expert := range o.choose(logits.RawRowView(i)) {
			dp[expert] = dweights.At(i, slot)
			mean += p[expert] * dp[expert]
			magnitude += p[expert] * math.Abs(dp[expert])
		}
		worst := floats.Max(relative)
		for expert, x := range p {
			dlogits.set(i, expert, x*(dp[expert]-mean), 2*worst*x*(math.Abs(dp[expert])+magnitude))
		}
	}
	return dlogits
}
