package kerneltest

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"gonum.org/v1/gonum/mat"
	"gorgonia.org/gorgonia"

	"lockstep/kernels"
)

func routeOp(normalise bool) oracleOp {
	o := router{2, normalise}
	logits := mat.NewDense(2, 4, []float64{0.3, -1, 1.2, 0.1, 0.5, 2, -0.2, 0.9})
	onehots := []*mat.Dense{ // of each slot's expert
		mat.NewDense(2, 4, []float64{0, 0, 1, 0, 0, 1, 0, 0}),
		mat.NewDense(2, 4, []float64{1, 0, 0, 0, 0, 0, 0, 1}),
	}
	return oracleOp{
		name:   fmt.Sprint("route with normalise ", normalise),
		inputs: []*mat.Dense{logits},
		forward: func() *mat.Dense {
			_, weights := o.forward(logits)
			return weights.value
		},
		backward: func(dweights *mat.Dense) []*mat.Dense { return []*mat.Dense{o.backward(dweights, logits).value} },
		autodiff: func(g graph, in []node) node {
			var slots []node
			for slot, onehot := range onehots {
				slots = append(slots, g.place(gorgonia.Must(gorgonia.Exp(g.picked(in[0], onehot))), slot, 2))
			}
			weights := g.sum(slots...)
			if normalise {
				return g.over(weights, g.rowSums(weights))
			}
			return weights
		},
	}
}

func combineOp(r *rig) oracleOp {
	const count, width = 3, 4
	slots, weights := r.activations(2, count*width), r.activations(2, count)
	return oracleOp{
		name:    "combine",
		inputs:  []*mat.Dense{slots, weights},
		forward: func() *mat.Dense { return combine(slots, weights, math.FMA) },
		backward: func(ddst *mat.Dense) []*mat.Dense {
			dslots, dweights := combineBackward(ddst, slots, weights)
			return []*mat.Dense{dslots.value, dweights.value}
		},
		autodiff: func(g graph, in []node) node {
			var terms []node
			for slot := range count {
				weight := g.rowSums(g.place(g.cols(in[1], slot, 1), 0, width))
				terms = append(terms, g.times(weight, g.cols(in[0], slot*width, width)))
			}
			return g.sum(terms...)
		},
	}
}

func TestOracleOrdersTiesAndNaNs(t *testing.T) {
	logits := []float64{math.NaN(), math.Copysign(0, -1), math.Inf(-1), 2, 0, math.Inf(1), 2}
	if got, want := (router{active: 7}).choose(logits), []int{5, 3, 6, 1, 4, 0, 2}; !slices.Equal(got, want) {
		t.Errorf("chose %v, want %v", got, want)
	}
}

func TestOracleDecodesTheLowHalfFirst(t *testing.T) {
	codes := slices.Concat([]byte{0xf1}, make([]byte, 15), []byte{0x07}, make([]byte, 15))
	got := hostRig().unpack(kernels.MXFP4, shape{1, 64}, codes, []byte{128, 125}).values
	if got.At(0, 0) != 1 || got.At(0, 1) != -12 || got.At(0, 32) != 1.5 || mat.Sum(got) != -9.5 {
		t.Errorf("decoded %v", got.RawRowView(0))
	}
}
