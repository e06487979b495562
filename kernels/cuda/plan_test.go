package cuda

import (
	"math/rand/v2"
	"slices"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
)

func smallLimits() kernels.Limits {
	return kernels.Limits{Heads: kernels.Heads{Query: 3, KV: 1, Dim: 64}, Context: 4096, Rows: 300, Segments: 8, Copies: 3}
}

func newPlan(t *testing.T, b *backend, l kernels.Limits) *plan {
	t.Helper()
	p, err := b.NewPlan(l)
	if err != nil {
		t.Fatal(err)
	}
	return p.(*plan)
}

// root returns a segment of a sequence whose pages are the first of the pool.
func root(pos, tokens int) kernels.Segment {
	s := kernels.Segment{Parent: kernels.None, Pos: pos, Adapter: kernels.None, Tokens: make([]int32, tokens)}
	for page := range divideUp(pos+tokens, kernels.PageSize) {
		s.Pages = append(s.Pages, int32(page))
	}
	return s
}

func decodeForest(positions ...int) *kernels.Forest {
	f := &kernels.Forest{}
	for _, pos := range positions {
		f.Segments = append(f.Segments, root(pos, 1))
	}
	return f
}

// A graph keeps the addresses that it was captured with, and each Shape costs the engine a graph.
func TestDecodeHasFewShapesWithFixedAddresses(t *testing.T) {
	emulator.Use(t)
	l := smallLimits()
	p := newPlan(t, open(t), l)
	random := rand.New(rand.NewPCG(1, 1))
	seen := map[kernels.Shape]addresses{}
	for end := 1; end <= l.Context; end += 7 {
		shape := p.Load(decodeForest(end-1, random.IntN(end), random.IntN(end), 0))
		if earlier, found := seen[shape]; found && earlier != p.addresses {
			t.Fatalf("shape %v has addresses %v and %v", shape, earlier, p.addresses)
		}
		seen[shape] = p.addresses
	}
	if most := 4 * 2; len(seen) > most { // 1, 2, 4 and 8 spans a row, with and without cohorts
		t.Errorf("%d shapes, want at most %d", len(seen), most)
	}
}

func TestForestsAtTheLimitsFit(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	random := rand.New(rand.NewPCG(2, 2))
	for range 200 {
		l := smallLimits()
		l.Heads.Query = 1 + random.IntN(20)
		l.Context = 1000 + random.IntN(40000)
		l.Segments = 1 + random.IntN(70)
		l.Copies = random.IntN(40)
		f := &kernels.Forest{Copies: make([]kernels.PageCopy, l.Copies)}
		for range l.Segments {
			tokens := []int{1, 2, 65, 1 + random.IntN(300)}[random.IntN(4)]
			f.Segments = append(f.Segments, root(l.Context-tokens, tokens))
		}
		l.Rows = f.Rows()
		p := newPlan(t, b, l)
		p.Load(f) // panics if the records outgrow the plan's memory
		if partials := len(p.decode) * l.Heads.Query * (l.Heads.Dim + 8) * 4; (p.spanShare > 1 || len(p.shared) > 0) && partials > p.scratch.Size {
			t.Fatalf("%+v: %d bytes of partial results, and %d of scratch", l, partials, p.scratch.Size)
		}
		p.Free()
	}
}

func TestPlanForALargeModelIsSmall(t *testing.T) {
	size := new(backend).PlanBytes(kernels.Limits{
		Heads: kernels.Heads{Query: 32, KV: 8, Dim: 128}, Width: 24576,
		Context: 40960, Rows: 16384, Segments: 512, Copies: 512, Adapters: 8, Rank: 128,
	})
	if size > 40<<20 {
		t.Errorf("the plan takes %d bytes", size)
	}
}

func TestLoadRefusesBadForests(t *testing.T) {
	emulator.Use(t)
	p := newPlan(t, open(t), smallLimits())
	child := func(parent, pos int) kernels.Segment {
		s := root(pos, 1)
		s.Parent = parent
		return s
	}
	pageless, adapted := root(64, 1), root(0, 1)
	pageless.Pages = pageless.Pages[:1]
	adapted.Adapter = 0
	for want, segments := range map[string][]kernels.Segment{
		"301 rows":            {root(0, 301)},
		"9 segments":          slices.Repeat([]kernels.Segment{root(0, 1)}, 9),
		"the context is 4096": {root(4096, 1)},
		"has no tokens":       {root(0, 0)},
		"lacks a page":        {pageless},
		"has adapter 0 of 0":  {adapted},
		"depth-first":         {root(0, 1), root(0, 1), child(0, 1)},
		"does not continue":   {root(0, 1), child(0, 2)},
	} {
		requirePanic(t, want, func() { p.Load(&kernels.Forest{Segments: segments}) })
	}
}
