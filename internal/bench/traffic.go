package bench

import (
	"math"

	"lockstep/kernels"
	"lockstep/model"
)

// traffic counts what one decode step must read.
type traffic struct {
	model.Config
	dtype     kernels.DType // of the adapter, the keys and the values
	rank      int           // of the adapter, padded; 0 without one
	batch     int
	positions int // of each sequence
}

func (t traffic) bytes() float64 { return t.matmuls() + float64(t.routers()+t.cache()) }

// expertsUsed returns the mean number of experts that a batch uses if its rows choose evenly and on their own.
func (t traffic) expertsUsed() float64 {
	experts := float64(t.Mixture.Experts)
	return experts * (1 - math.Pow(1-float64(t.Mixture.Active)/experts, float64(t.batch)))
}

func (t traffic) matmuls() float64 {
	sites, bytes := t.Sites(), float64(matrixBytes(kernels.Plain, t.Vocab, t.Hidden))
	for _, site := range sites[:len(sites)-1] {
		for _, p := range site {
			one := float64(matrixBytes(t.FormatOf(site), p.Out, p.In) + t.rank*(p.In+p.Out)*t.dtype.Size())
			if p.Experts > 0 {
				one *= t.expertsUsed()
			}
			bytes += one
		}
	}
	return bytes
}

func (t traffic) routers() (bytes int) {
	for layer := range t.Layers {
		if t.Sparse(layer) {
			bytes += matrixBytes(kernels.Plain, t.Mixture.Experts, t.Hidden)
		}
	}
	return bytes
}

func (t traffic) cache() int {
	positions := 0
	for layer := range t.Layers {
		window := 0
		if t.Windows != nil {
			window = t.Windows[layer]
		}
		positions += seen(t.positions, window)
	}
	return t.batch * positions * 2 * t.Heads.KVWidth() * t.dtype.Size()
}

// seen returns how many of the positions up to its own a query sees. A window of 0 is none.
func seen(positions, window int) int {
	if window == 0 {
		return positions
	}
	return min(positions, window)
}
