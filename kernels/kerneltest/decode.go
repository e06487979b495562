package kerneltest

import (
	"fmt"
	"slices"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// schedule lists batches. Each says how many more tokens every sequence gets, which may be 0.
type schedule [][]int

func (s schedule) lengths() []int {
	lengths := make([]int, len(s[0]))
	for _, batch := range s {
		for i, count := range batch {
			lengths[i] += count
		}
	}
	return lengths
}

// decodeAfter prefills prompts, and then decodes them together.
func decodeAfter(steps int, prompts ...int) schedule {
	return append(schedule{prompts}, slices.Repeat(schedule{slices.Repeat([]int{1}, len(prompts))}, steps)...)
}

func decodeChecks(size Size) []Check {
	type decodeCase struct {
		heads kernels.Heads
		schedule
	}
	var checks []Check
	for _, c := range sized(size, []decodeCase{
		{heads(1, 1, 64), decodeAfter(3, 511, 1, 63)},
		{heads(6, 2, 128), decodeAfter(2, 64, 9)},
		{heads(7, 1, 64), schedule{{70, 3, 0}, {1, 20, 1}, {1, 1, 1}}},
		{heads(20, 1, 64), decodeAfter(2, 18, 2)},
	}, []decodeCase{
		{heads(2, 1, 128), decodeAfter(3, 1023, 600, 5)},
		{heads(16, 8, 128), decodeAfter(2, slices.Repeat([]int{3, 17, 1, 9}, 18)...)},
	}) {
		name := "Attention/decode/" + headsName(c.heads)
		checks = append(checks, newCheck(name, func(r *rig) { checkDecode(r, c.heads, c.schedule, focus{}) }))
	}
	type equalityCase struct {
		ropeCase
		spans int
	}
	for _, c := range sized(size,
		[]equalityCase{{ropeCase{heads(3, 1, 64), false}, 1}, {ropeCase{heads(1, 1, 128), true}, 1}},
		[]equalityCase{{ropeCase{heads(14, 2, 64), false}, 4}, {ropeCase{heads(16, 8, 128), true}, 2}},
	) {
		checks = append(checks, newCheck(fmt.Sprint("Attention/bits/any-cut/", c.ropeCase), func(r *rig) {
			checkAnyCut(r, c.ropeCase, c.spans*kernels.SpanSize, focus{})
		}))
	}
	return append(checks, newCheck("Attention/bits/without-lse", checkWithoutLSE))
}

// forests returns the batches of s, over shuffled pages.
func (r *rig) forests(s schedule) ([]*kernels.Forest, *pagePool) {
	pool := r.newPagePool(s.lengths()...)
	latest := make([]kernels.Segment, len(s[0]))
	var forests []*kernels.Forest
	for _, batch := range s {
		f := &kernels.Forest{}
		for i, count := range batch {
			if count > 0 {
				pos := endOf(latest[i])
				pages := pool.extend(latest[i].Pages, pos+count)
				latest[i] = kernels.Segment{Parent: none, Pos: pos, Adapter: none, Tokens: make([]int32, count), Pages: pages}
				f.Segments = append(f.Segments, latest[i])
			}
		}
		forests = append(forests, f)
	}
	return forests, pool
}

// attendInBatches follows s with one plan. The rows of qkv and of the result go sequence by sequence.
func (r *rig) attendInBatches(h kernels.Heads, qkv *mat.Dense, rope kernels.Rope, focus focus, s schedule) attended {
	forests, pool := r.forests(s)
	pages, plan := r.pages(pool, h), r.newPlan(limitsOf(h, 0, forests...))
	next := []int{0}
	for i, length := range s.lengths() {
		next = append(next, next[i]+length)
	}
	result := mat.NewDense(shapeOf(qkv).rows, h.QKVWidth()+h.QueryWidth()+h.Query, nil)
	for b, batch := range s {
		var rows []int
		for i, count := range batch {
			for range count {
				rows = append(rows, next[i])
				next[i]++
			}
		}
		plan.Load(forests[b])
		got := r.attend(h, gathered(qkv, rows), pages, rope, focus, plan)
		for i, row := range rows {
			result.SetRow(row, got.RawRowView(i))
		}
	}
	return attended{h, result}
}

func checkDecode(r *rig, h kernels.Heads, s schedule, focus focus) {
	l := lineageOf(roots(s.lengths()...))
	_, rope := r.newRope(ropeCase{heads: h}, slices.Max(s.lengths()))
	qkv := r.random(r.dtype, len(l), h.QKVWidth(), 1.5)
	r.expectAttention(r.attendInBatches(h, qkv, rope, focus, s), l, focus)
}

// checkAnyCut computes one sequence, which goes past the span that ends at edge, in four ways.
func checkAnyCut(r *rig, c ropeCase, edge int, focus focus) {
	h, length := c.heads, edge+70
	_, rope := r.newRope(c, length)
	const neighbour = 20 // rows of an unrelated sequence, after those of the first
	qkv := r.random(r.dtype, length+neighbour, h.QKVWidth(), 1.5)
	sequence := rowsOf(qkv, 0, length)
	whole := r.attendInBatches(h, sequence, rope, focus, schedule{{length}})

	chunks := schedule{{37, 3}, {1, 15}, {90, 0}, {edge - 135, 1}, {20, 0}, {2, 0}, {55, 1}}
	requireSameBits("chunked prefill", r.attendInBatches(h, qkv, rope, focus, chunks).Dense, whole.Dense)

	steps := schedule{
		{1, 0}, {1, 16}, {61, 0}, {1, 1}, {1, 0}, {edge - 66, 0},
		{1, 1}, {1, 0}, {1, 1}, {61, 0}, {1, 0}, {1, 1}, {4, 0}, {1, 0},
	}
	requireSameBits("decode", r.attendInBatches(h, qkv, rope, focus, steps).Dense, whole.Dense)
	requireSameBits("forest", r.attendInForest(h, sequence, rope, focus, edge), whole.Dense)
}

// attendInForest computes a sequence as one path through a forest whose other rows are random.
func (r *rig) attendInForest(h kernels.Heads, sequence *mat.Dense, rope kernels.Rope, focus focus, edge int) *mat.Dense {
	const siblings = 5 // rows of the forest after the path's last
	branches := []branch{
		{none, 3}, {none, 70}, {1, 9}, {1, 1}, {3, edge - 81}, {4, 30}, {4, 6},
		{6, 2}, {6, shapeOf(sequence).rows - edge + 4}, {1, siblings},
	}
	f, pool := r.newForest(branches)
	path := lineageOf(branches).visible(f.Rows() - siblings - 1)
	slices.Reverse(path)
	qkv := r.activations(f.Rows(), h.QKVWidth())
	for position, row := range path {
		qkv.SetRow(row, sequence.RawRowView(position))
	}
	return gathered(r.attend(h, qkv, r.pages(pool, h), rope, focus, r.load(f, h, 0)).Dense, path)
}

func checkWithoutLSE(r *rig) {
	h := heads(2, 1, 64)
	forests, pool := r.forests(decodeAfter(1, 66, 5))
	limits := limitsOf(h, 0, forests...)
	_, rope := r.newRope(ropeCase{heads: h}, limits.Context)
	pages, plan := r.pages(pool, h), r.newPlan(limits)
	for _, f := range forests {
		plan.Load(f)
		want := r.attend(h, r.activations(f.Rows(), h.QKVWidth()), pages, rope, focus{}, plan)
		dst := r.output(f.Rows(), h.QueryWidth())
		r.Attention(dst, absent, r.input(want.rotated()), pages, kernels.Focus{}, plan)
		requireSameBits("dst without lse", r.read(dst), want.dst())
	}
}
