package kerneltest

import (
	"math"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// rotary is the oracle's kernels.Rope.
type rotary struct {
	heads              kernels.Heads
	table              *mat.Dense
	queryNorm, keyNorm *mat.Dense // both nil, or neither
}

func ropeTable(positions, dim int) *mat.Dense {
	table := mat.NewDense(positions, dim, nil)
	for position := range positions {
		for i := range dim / 2 {
			sin, cos := math.Sincos(float64(position) * math.Pow(10000, -2*float64(i)/float64(dim)))
			table.Set(position, i, cos)
			table.Set(position, dim/2+i, sin)
		}
	}
	return rounded(kernels.F32, table)
}

func (o rotary) normOf(head int) *mat.Dense {
	if head < o.heads.Query {
		return o.queryNorm
	}
	return o.keyNorm
}

// rotate turns the rows of one head in place, forwards for direction 1 and back for -1.
func (o rotary) rotate(head *mat.Dense, positions []int, direction float64) {
	half := o.heads.Dim / 2
	for row, position := range positions {
		x := head.RawRowView(row)
		for i := range half {
			cos, sin := o.table.At(position, i), direction*o.table.At(position, half+i)
			x[i], x[half+i] = x[i]*cos-x[half+i]*sin, x[half+i]*cos+x[i]*sin
		}
	}
}

func (o rotary) forward(qkv *mat.Dense, positions []int) *mat.Dense {
	dst := mat.DenseCopyOf(qkv)
	for h := range o.heads.Query + o.heads.KV {
		head := colsOf(dst, h*o.heads.Dim, o.heads.Dim)
		if weight := o.normOf(h); weight != nil {
			head.Copy(rmsNorm(head, weight, normEps))
		}
		o.rotate(head, positions, 1)
	}
	return dst
}

func (o rotary) backward(ddst, qkv *mat.Dense, positions []int) *mat.Dense {
	dqkv := mat.DenseCopyOf(ddst)
	for h := range o.heads.Query + o.heads.KV {
		head := colsOf(dqkv, h*o.heads.Dim, o.heads.Dim)
		o.rotate(head, positions, -1)
		if weight := o.normOf(h); weight != nil {
			head.Copy(rmsNormBackward(head, colsOf(qkv, h*o.heads.Dim, o.heads.Dim), weight, normEps))
		}
	}
	return dqkv
}
