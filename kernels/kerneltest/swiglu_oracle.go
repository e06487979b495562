package kerneltest

import (
	"math"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

func sigmoid(x float64) float64 { return 1 / (1 + math.Exp(-x)) }

// activation returns one result of a Gate, and its derivatives by gate and by up.
func activation(gate, up float64, g kernels.Gate) (value, byGate, byUp float64) {
	sharpness, held, factor := 1.0, gate, up
	limit := math.Inf(1)
	if g.Limit > 0 {
		sharpness, limit = float64(g.Sharpness), float64(g.Limit)
		held, factor = min(gate, limit), max(min(up, limit), -limit)+1
	}
	open := sigmoid(sharpness * held)
	if gate <= limit {
		byGate = factor * open * (1 + sharpness*held*sigmoid(-sharpness*held))
	}
	if math.Abs(up) <= limit {
		byUp = held * open
	}
	return held * open * factor, byGate, byUp
}

// eachGate calls visit for each result, with the columns of its gate and its up.
func eachGate(gateUp *mat.Dense, g kernels.Gate, visit func(row, col, gate, up int)) {
	s := shapeOf(gateUp)
	width := s.cols / 2 / max(g.Slots, 1)
	for row := range s.rows {
		for col := range s.cols / 2 {
			gate := col/width*2*width + col%width
			visit(row, col, gate, gate+width)
		}
	}
}

func gated(gateUp *mat.Dense, g kernels.Gate) *mat.Dense {
	dst := mat.NewDense(shapeOf(gateUp).rows, shapeOf(gateUp).cols/2, nil)
	eachGate(gateUp, g, func(row, col, gate, up int) {
		value, _, _ := activation(gateUp.At(row, gate), gateUp.At(row, up), g)
		dst.Set(row, col, value)
	})
	return dst
}

func gatedBackward(ddst, gateUp *mat.Dense, g kernels.Gate) *mat.Dense {
	dgateUp := zerosLike(gateUp)
	eachGate(gateUp, g, func(row, col, gate, up int) {
		_, byGate, byUp := activation(gateUp.At(row, gate), gateUp.At(row, up), g)
		dgateUp.Set(row, gate, ddst.At(row, col)*byGate)
		dgateUp.Set(row, up, ddst.At(row, col)*byUp)
	})
	return dgateUp
}
