package kerneltest

import (
	"math"

	"gonum.org/v1/gonum/mat"
)

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

func swiglu(gateUp *mat.Dense) *mat.Dense {
	width := shapeOf(gateUp).cols / 2
	var dst mat.Dense
	dst.Apply(func(i, j int, gate float64) float64 {
		return gate * sigmoid(gate) * gateUp.At(i, width+j)
	}, colsOf(gateUp, 0, width))
	return &dst
}

func swigluBackward(ddst, gateUp *mat.Dense) *mat.Dense {
	s := shapeOf(ddst)
	dgateUp := zerosLike(gateUp)
	for i := range s.rows {
		for j, d := range ddst.RawRowView(i) {
			gate, up := gateUp.At(i, j), gateUp.At(i, s.cols+j)
			dgateUp.Set(i, j, d*up*sigmoid(gate)*(1+gate*sigmoid(-gate)))
			dgateUp.Set(i, s.cols+j, d*gate*sigmoid(gate))
		}
	}
	return dgateUp
}
