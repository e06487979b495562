package kerneltest

import (
	"math"

	"gonum.org/v1/gonum/mat"
	"gorgonia.org/gorgonia"
)

// focusOp has a window of two positions. For gorgonia, a sink is one more column of scores, whose
// probability is dropped.
func focusOp(r *rig) oracleOp {
	const rows, dim = 6, 4
	h, sinks := heads(2, 1, dim), []float64{1.5, -0.5}
	a := attention{h, r.activations(rows, h.QKVWidth()), lineageOf(group(2, 3, 1)), 0, focus{2, sinks}}
	visible := mat.NewDense(rows, rows, []float64{
		1, 0, 0, 0, 0, 0,
		1, 1, 0, 0, 0, 0,
		0, 1, 1, 0, 0, 0,
		0, 0, 1, 1, 0, 0,
		0, 0, 0, 1, 1, 0,
		0, 1, 0, 0, 0, 1,
	})
	return oracleOp{
		name:   "attention with a window and sinks",
		inputs: []*mat.Dense{a.qkv},
		forward: func() *mat.Dense {
			dst, _ := a.forward()
			return dst.value
		},
		backward: func(ddst *mat.Dense) []*mat.Dense {
			dst, lse := a.forward()
			return []*mat.Dense{a.backward(ddst, dst.value, lse.value).value}
		},
		autodiff: func(g graph, in []node) node {
			keys, values := gorgonia.Must(gorgonia.Transpose(g.cols(in[0], 2*dim, dim))), g.cols(in[0], 3*dim, dim)
			var outputs []node
			for head, sink := range sinks {
				scores := g.scaled(g.mul(g.cols(in[0], dim*head, dim), keys), 1/math.Sqrt(dim))
				maskAndSink := g.generated(rows, rows+1, func(i, j int) float64 {
					if j == rows {
						return sink
					}
					return -1000 * (1 - visible.At(i, j))
				})
				weights := gorgonia.Must(gorgonia.SoftMax(g.sum(g.place(scores, 0, rows+1), maskAndSink)))
				outputs = append(outputs, g.place(g.mul(g.cols(weights, 0, rows), values), dim*head, 2*dim))
			}
			return g.sum(outputs...)
		},
	}
}
