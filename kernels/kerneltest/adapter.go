package kerneltest

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// Test adapters have weights for the middle one of three sites.
const (
	siteCount   = 3
	adaptedSite = 1
)

type widths = [kernels.MaxParts]int

// adapterCase outlines an adapter.
type adapterCase struct {
	rank    int
	missing []int // the parts that it leaves alone
}

// adapter is the same adapter for the oracle and for the back end.
type adapter struct {
	lowRank
	device kernels.Adapter
}

// newLowRank draws an adapter's weights, and returns the size of their flat layout, which has gaps.
func (r *rig) newLowRank(c adapterCase, inputs int, parts widths) (lowRank, int) {
	l := lowRank{rank: c.rank, scale: round(kernels.F32, 0.5+r.rng.Float64())}
	const gap = kernels.RankAlign * kernels.Align
	first, size := 0, gap
	for index, width := range parts {
		if width > 0 && !slices.Contains(c.missing, index) {
			l.parts = append(l.parts, adaptedPart{
				index:  index,
				first:  first,
				width:  width,
				offset: size,
				a:      r.random(r.dtype, c.rank, inputs, 1/math.Sqrt(float64(inputs))),
				b:      r.random(r.dtype, c.rank, width, 1/math.Sqrt(float64(c.rank))),
			})
			size += c.rank*(inputs+width) + gap
		}
		first += width
	}
	return l, size
}

func (r *rig) newAdapter(c adapterCase, inputs int, parts widths) adapter {
	l, size := r.newLowRank(c, inputs, parts)
	return adapter{l, r.uploadAdapter(size, l)}
}

// uploadAdapter lays out the blocks of one matmul, or of every expert's, with NaN in the gaps.
func (r *rig) uploadAdapter(size int, matmuls ...lowRank) kernels.Adapter {
	weights := mat.NewDense(1, size, slices.Repeat([]float64{math.NaN()}, size))
	for _, l := range matmuls {
		for _, p := range l.parts {
			inputs := shapeOf(p.a).cols
			blockOf(weights, p.offset, l.rank, inputs).Copy(p.a)
			blockOf(weights, p.offset+l.rank*inputs, l.rank, p.width).Copy(p.b)
		}
	}
	first := matmuls[0]
	return kernels.Adapter{
		Weights: r.denseInput(r.dtype, weights),
		Offsets: r.offsetsOf(first),
		Rank:    first.rank,
		Scale:   float32(first.scale),
	}
}

func (r *rig) offsetsOf(l lowRank) kernels.Tensor {
	offsets := mat.NewDense(siteCount, kernels.MaxParts, slices.Repeat([]float64{-1}, siteCount*kernels.MaxParts))
	for _, p := range l.parts {
		offsets.Set(adaptedSite, p.index, float64(p.offset))
	}
	return r.denseInput(kernels.I32, offsets)
}

// run is a segment's length and its adapter, which may be none.
type run struct{ rows, adapter int }

// window returns the part of runs that covers count rows from first.
func window(runs []run, first, count int) []run {
	var cut []run
	start := 0
	for _, segment := range runs {
		if rows := min(start+segment.rows, first+count) - max(start, first); rows > 0 {
			cut = append(cut, run{rows, segment.adapter})
		}
		start += segment.rows
	}
	return cut
}

// adaptedForest has a root for each run, and lists only the adapters that they use.
func (r *rig) adaptedForest(runs []run, adapters []adapter) *kernels.Forest {
	var branches []branch
	for _, segment := range runs {
		branches = append(branches, branch{none, segment.rows})
	}
	f, _ := r.newForest(branches)
	for i, segment := range runs {
		if segment.adapter == none {
			continue
		}
		device := adapters[segment.adapter].device
		if !slices.Contains(f.Adapters, device) {
			f.Adapters = append(f.Adapters, device)
		}
		f.Segments[i].Adapter = slices.Index(f.Adapters, device)
	}
	return f
}
