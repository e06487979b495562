package kerneltest

import (
	"gonum.org/v1/gonum/mat"
	"gorgonia.org/gorgonia"

	"lockstep/kernels"
)

// atMost is (x + limit - |x - limit|) / 2.
func (g graph) atMost(x node, limit float64) node {
	rows, cols := x.Shape()[0], x.Shape()[1]
	distance := gorgonia.Must(gorgonia.Abs(g.sum(x, g.filled(rows, cols, -limit))))
	return g.scaled(g.sum(x, g.filled(rows, cols, limit), g.scaled(distance, -1)), 0.5)
}

// clampedGateOp has a limit that many of its values pass.
func clampedGateOp(r *rig) oracleOp {
	const rows, width, limit, sharpness = 3, 4, 0.75, 1.75
	gate := kernels.Gate{Slots: 2, Limit: limit, Sharpness: sharpness}
	gateUp := r.activations(rows, 2*gate.Slots*width)
	return oracleOp{
		name:     "clamped gate in slots",
		inputs:   []*mat.Dense{gateUp},
		forward:  func() *mat.Dense { return gated(gateUp, gate) },
		backward: func(ddst *mat.Dense) []*mat.Dense { return []*mat.Dense{gatedBackward(ddst, gateUp, gate)} },
		autodiff: func(g graph, in []node) node {
			var slots []node
			for slot := range gate.Slots {
				held := g.atMost(g.cols(in[0], 2*slot*width, width), limit)
				up := g.atMost(g.cols(in[0], (2*slot+1)*width, width), limit)
				up = g.scaled(g.atMost(g.scaled(up, -1), limit), -1)
				open := gorgonia.Must(gorgonia.Sigmoid(g.scaled(held, sharpness)))
				result := g.times(g.times(held, open), g.sum(up, g.filled(rows, width, 1)))
				slots = append(slots, g.place(result, slot*width, gate.Slots*width))
			}
			return g.sum(slots...)
		},
	}
}
