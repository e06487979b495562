package model

import (
	"slices"

	"gonum.org/v1/gonum/blas"
	"gonum.org/v1/gonum/blas/blas32"

	"lockstep/internal/tensorname"
	"lockstep/kernels"
	"lockstep/lora"
)

// lowRank is an adapter's change to one matrix, scale·leftᵀ·right. Both factors have a row for each rank.
type lowRank struct {
	left, right blas32.General
	scale       float32
}

// changeOf returns the change to a projection, or to one of its experts, with a row per output.
func changeOf(w *lora.Weights, p lora.Projection, expert int) lowRank {
	a, b := w.ExpertFactors(p.Name, expert)
	rank := w.Layout.Config.Rank
	return lowRank{
		left:  blas32.General{Rows: rank, Cols: p.Out, Stride: len(b) / rank, Data: b},
		right: blas32.General{Rows: rank, Cols: p.In, Stride: p.In, Data: a},
		scale: w.Layout.Scale,
	}
}

// changesByModule returns the change to each matrix that is a tensor of its own, by the tensor's name.
func changesByModule(sites []lora.Site, w *lora.Weights) map[string]lowRank {
	changes := map[string]lowRank{}
	for _, p := range slices.Concat(sites...) {
		if !w.Layout.Adapts(p.Name) {
			continue
		}
		if p.Experts == 0 {
			changes[p.Name+".weight"] = changeOf(w, p, 0)
		}
		for expert := range p.Experts {
			for i, part := range tensorname.PartsOfExpert(p, expert) {
				changes[part.Name+".weight"] = changeOf(w, p, expert).rows(i*part.Out, part.Out)
			}
		}
	}
	return changes
}

// addToExperts adds w to a tensor that holds the weights of all of a layer's experts.
func addToExperts(values []uint16, f fusion, w *lora.Weights) {
	if f.biases || !w.Layout.Adapts(f.Name) {
		return
	}
	for expert := range f.Experts {
		change := changeOf(w, f.Projection, expert)
		if f.Interleaved {
			change.left = interleaved(change.left)
		}
		if f.transposed {
			change.left, change.right = change.right, change.left
		}
		change.addTo(values[expert*f.In*f.Out:])
	}
}

// interleaved returns a copy of m in which the two halves of the columns alternate.
func interleaved(m blas32.General) blas32.General {
	mixed, half := m, m.Cols/2
	mixed.Data = make([]float32, len(m.Data))
	for row := range m.Rows {
		for col, value := range m.Data[row*m.Stride:][:m.Cols] {
			mixed.Data[row*m.Stride+col%half*2+col/half] = value
		}
	}
	return mixed
}

// rows returns the change to some of the matrix's rows.
func (c lowRank) rows(first, count int) lowRank {
	c.left.Cols, c.left.Data = count, c.left.Data[first:]
	return c
}

// mergeRows bounds the fp32 product, which for a whole head would take gigabytes.
const mergeRows = 1024

// addTo adds c to a bf16 matrix, rounding each sum once.
func (c lowRank) addTo(matrix []uint16) {
	rows, cols := c.left.Cols, c.right.Cols
	product := make([]float32, min(rows, mergeRows)*cols)
	for first := 0; first < rows; first += mergeRows {
		count := min(rows-first, mergeRows)
		blas32.Gemm(blas.Trans, blas.NoTrans, 1, c.rows(first, count).left, c.right,
			0, blas32.General{Rows: count, Cols: cols, Stride: cols, Data: product})
		part := matrix[first*cols:]
		for i, change := range product[:count*cols] {
			part[i] = kernels.ToBF16(kernels.FromBF16(part[i]) + float32(c.scale*change))
		}
	}
}
