package kerneltest

import (
	"math"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/mat"
)

func inverseRMS(x []float64, eps float64) float64 {
	return 1 / math.Sqrt(floats.Dot(x, x)/float64(len(x))+eps)
}

func rmsNorm(x, weight *mat.Dense, eps float64) *mat.Dense {
	dst := zerosLike(x)
	for i := range shapeOf(x).rows {
		floats.MulTo(dst.RawRowView(i), x.RawRowView(i), weight.RawRowView(0))
		floats.Scale(inverseRMS(x.RawRowView(i), eps), dst.RawRowView(i))
	}
	return dst
}

func rmsNormBackward(ddst, x, weight *mat.Dense, eps float64) *mat.Dense {
	dx := zerosLike(x)
	for i := range shapeOf(x).rows {
		row, gradient := x.RawRowView(i), dx.RawRowView(i)
		scale := inverseRMS(row, eps)
		floats.MulTo(gradient, ddst.RawRowView(i), weight.RawRowView(0))
		floats.AddScaled(gradient, -scale*scale*floats.Dot(gradient, row)/float64(len(row)), row)
		floats.Scale(scale, gradient)
	}
	return dx
}
