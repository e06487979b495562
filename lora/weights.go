package lora

import (
	"crypto/sha256"
	"fmt"
	"math"
	"math/rand/v2"
)

// Weights is an adapter in host memory.
type Weights struct {
	Layout *Layout
	Values []float32 // Layout.Size values, as kernels.Adapter.Weights; the padding is zero
}

// New returns an adapter that does not change the model yet. As in PEFT, A is uniform within
// ±1/sqrt(In) and B is zero. A projection's values depend only on c.Seed and on its name and shape.
func New(sites []Site, c Config) (*Weights, error) {
	layout, err := NewLayout(sites, c)
	if err != nil {
		return nil, err
	}
	w := &Weights{Layout: layout, Values: make([]float32, layout.Size)}
	for _, p := range layout.placed {
		random := rand.NewChaCha8(sha256.Sum256(fmt.Appendf(nil, "%d %s", c.Seed, p.Name)))
		// An exact integer times one constant leaves the compiler nothing to fuse, on any platform.
		step := float32(0x1p-23 / math.Sqrt(float64(p.In)))
		for expert := range p.blocks() {
			a, _ := w.factors(p, expert)
			for i := range a {
				a[i] = float32(int64(random.Uint64())>>40) * step
			}
		}
	}
	return w, nil
}

// Factors returns the part of Values that adapts the named projection: A, which is Config.Rank×In, and B,
// which is Config.Rank×Out, with zeros that fill its rows up to a multiple of kernels.Align. Both are nil if
// the projection is not adapted.
func (w *Weights) Factors(name string) (a, b []float32) { return w.ExpertFactors(name, 0) }

// ExpertFactors is Factors for one of a projection's experts. The columns of B are never interleaved.
func (w *Weights) ExpertFactors(name string, expert int) (a, b []float32) {
	p, found := w.Layout.byName[name]
	if !found || expert >= p.blocks() {
		return nil, nil
	}
	return w.factors(p, expert)
}

func (w *Weights) factors(p placement, expert int) (a, b []float32) {
	l := w.Layout
	block := w.Values[p.offset+expert*l.blockSize(p.Projection):]
	return block[:l.Config.Rank*p.In], block[l.Rank*p.In:][:l.Config.Rank*p.width()]
}
