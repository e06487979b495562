package lora

import (
	"fmt"
	"math"
	"slices"

	"lockstep/kernels"
)

// Head is the name of the projection that makes logits. An adapter changes it only if its targets name it,
// and then not the embedding, even if the two are tied.
const Head = "lm_head"

// Projection is a weight matrix of the model that an adapter can change.
type Projection struct {
	Name    string // the module's path, such as model.layers.0.self_attn.q_proj
	In, Out int
	// Experts, unless it is 0, is the number of such matrices in one parameter, each with its own A and B.
	Experts int
	// Interleaved says that files hold the two halves of the outputs in turn, and not one after the other.
	Interleaved bool
}

// Site lists the parts of one fused matmul. Its index in a []Site is its kernels.Site.Index.
type Site []Projection

// Config describes an adapter, in PEFT's terms.
type Config struct {
	Rank   int
	Alpha  float64
	RSLoRA bool // scale by Alpha/sqrt(Rank) instead of Alpha/Rank
	// Targets selects projections by the end of their names: q_proj in every layer, or
	// layers.0.self_attn.q_proj in one; or by the groups Attention and MLP. None selects all but Head.
	// gate_proj together with up_proj also selects the experts' gate_up_proj.
	Targets []string
	Seed    uint64 // of the initial values
}

// Layout says where each adapted projection lies in the flat state of an adapter. It is read-only.
type Layout struct {
	Config  Config
	Rank    int     // Config.Rank, padded to a multiple of kernels.RankAlign
	Scale   float32 // of the product of A and B
	Offsets []int32 // as kernels.Adapter.Offsets
	Size    int     // the number of values, padding included

	sites  []Site
	placed []placement
	byName map[string]placement
}

// placement is an adapted projection and the start of its values.
type placement struct {
	Projection
	offset int
}

// NewLayout places the projections that c selects, in the order of the sites.
func NewLayout(sites []Site, c Config) (*Layout, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	selected, err := selection(slices.Concat(sites...), c.Targets)
	if err != nil {
		return nil, err
	}
	c.Targets = slices.Clone(c.Targets)
	l := &Layout{
		Config:  c,
		Rank:    kernels.RoundUp(c.Rank, kernels.RankAlign),
		Scale:   c.scale(),
		Offsets: slices.Repeat([]int32{-1}, len(sites)*kernels.MaxParts),
		sites:   sites,
		byName:  map[string]placement{},
	}
	for index, site := range sites {
		for part, projection := range site {
			if !selected[projection.Name] {
				continue
			}
			l.Offsets[index*kernels.MaxParts+part] = int32(l.Size)
			l.placed = append(l.placed, placement{projection, l.Size})
			l.byName[projection.Name] = placement{projection, l.Size}
			l.Size += projection.blocks() * l.blockSize(projection)
			if l.Size > math.MaxInt32 {
				return nil, errRankTooLarge(c.Rank)
			}
		}
	}
	return l, nil
}

// Parameters returns the number of trainable values, which leaves out the padding.
func (l *Layout) Parameters() int {
	count := 0
	for _, p := range l.placed {
		count += p.blocks() * l.Config.Rank * (p.In + p.Out)
	}
	return count
}

// AdaptsHead reports whether Head is among the adapted projections.
func (l *Layout) AdaptsHead() bool { return l.Adapts(Head) }

// Adapts reports whether the projection with this full name is adapted.
func (l *Layout) Adapts(name string) bool {
	_, found := l.byName[name]
	return found
}

// Fits reports whether l was made for a model with these sites.
func (l *Layout) Fits(sites []Site) bool { return slices.EqualFunc(l.sites, sites, slices.Equal) }

// Holds reports whether l is what Read makes of an adapter that was trained as want. That has twice the rank
// if the trainer gave each expert's gate and up an A of their own.
func (l *Layout) Holds(want *Layout) bool {
	splits := slices.ContainsFunc(want.placed, func(p placement) bool { return p.kind() == gateUp })
	rank := l.Config.Rank
	return l.Scale == want.Scale && (rank == want.Config.Rank || splits && rank == 2*want.Config.Rank) &&
		slices.EqualFunc(l.placed, want.placed, func(a, b placement) bool { return a.Projection == b.Projection })
}

func (c Config) check() error {
	if c.Rank < 1 {
		return fmt.Errorf("LoRA rank must be at least 1, not %d", c.Rank)
	}
	if c.Rank > math.MaxInt32 {
		return errRankTooLarge(c.Rank)
	}
	if scale := float64(c.scale()); scale == 0 || math.IsNaN(scale) || math.IsInf(scale, 0) {
		return fmt.Errorf("LoRA alpha must be finite and not zero (the rank, or twice that, is usual), not %v", c.Alpha)
	}
	return nil
}

func (c Config) scale() float32 { return float32(c.Alpha / c.divisor()) }

func (c Config) divisor() float64 {
	if c.RSLoRA {
		return math.Sqrt(float64(c.Rank))
	}
	return float64(c.Rank)
}

func errRankTooLarge(rank int) error {
	return fmt.Errorf("LoRA rank %d gives more than %d values: lower the rank or adapt fewer projections", rank, math.MaxInt32)
}

// width returns the length of a row of p's B. Only a vocabulary can need the padding.
func (p Projection) width() int { return kernels.RoundUp(p.Out, kernels.Align) }

// blocks returns how many pairs of A and B adapt p.
func (p Projection) blocks() int { return max(p.Experts, 1) }

// blockSize returns the number of values in one such pair, padding included.
func (l *Layout) blockSize(p Projection) int { return l.Rank * (p.In + p.width()) }
