package kerneltest

import (
	"fmt"
	"slices"

	"lockstep/kernels"
)

// sharedPagesChecks cover decode rows with the same leading pages, which a back end may read only once.
func sharedPagesChecks(size Size) []Check {
	const page, span = kernels.PageSize, kernels.SpanSize
	// One-token roots stand for padding. The second tree forks again after more common pages.
	mixed := []branch{
		{none, 1}, {none, page}, {1, 1}, {1, 2}, {1, page + 1}, {none, page + 9},
		{none, page + 5}, {6, 3}, {6, page}, {8, 2}, {8, 7}, {8, 1}, {none, 1}, {none, 1},
	}
	var checks []Check
	for _, c := range sized(size, []attentionCase{
		{"mixed", heads(4, 2, 64), mixed, 1.5},
		{"many-rows", heads(7, 1, 64), group(page+2, slices.Repeat([]int{1, 3}, 6)...), 1.5},
		{"many-heads", heads(20, 1, 64), group(page, 1, 2, 3), 1.5},
		{"nearly-a-span", heads(1, 1, 64), group(span-1, 1, 2, 3), 1.5},
		{"a-whole-span", heads(1, 1, 64), group(span, 1, 2, 3), 1.5},
		{"past-a-span", heads(1, 1, 128), append(group(span+page, 1, 2, page+1), roots(1, 3)...), 1.5},
	}, []attentionCase{
		{"mixed", heads(32, 8, 128), mixed, 1.5},
		{"qwen3", heads(16, 8, 128), group(4*page, 1, 5, 63, 64, 65, 130, 256, 257), 1.5},
		{"three-spans", heads(2, 1, 128), group(2*span+page+7, 1, 60, span), 1.5},
	}) {
		checks = append(checks, newCheck(fmt.Sprint("Attention/bits/shared-pages/", c), func(r *rig) {
			checkSharedPages(r, c, focus{})
		}))
	}
	return checks
}

// lastTokens returns a one-token root for each segment of f, at back tokens before its last or at its
// first, and the rows that those have in f.
func lastTokens(f *kernels.Forest, back int) (*kernels.Forest, []int) {
	decode := &kernels.Forest{}
	var rows []int
	first := 0
	for _, s := range f.Segments {
		offset := max(len(s.Tokens)-1-back, 0)
		rows = append(rows, first+offset)
		first += len(s.Tokens)
		s.Parent, s.Pos, s.Tokens = none, s.Pos+offset, s.Tokens[:1]
		decode.Segments = append(decode.Segments, s)
	}
	return decode, rows
}

// checkSharedPages computes a forest whole, and then some of its rows again, with a graph for each Shape.
// That graph has a layer for each focus, and they all share one plan.
func checkSharedPages(r *rig, c attentionCase, focuses ...focus) {
	type layer struct {
		focus    kernels.Focus
		whole    attended
		dst, lse kernels.Tensor
	}
	h := c.heads
	f, pool := r.newForest(c.branches)
	_, rope := r.newRope(ropeCase{heads: h}, limitsOf(h, 0, f).Context)
	pages, plan := r.pages(pool, h), r.load(f, h, 0)
	values, count := r.random(r.dtype, f.Rows(), h.QKVWidth(), c.deviation), len(f.Segments)
	var layers []layer
	for _, focus := range focuses {
		whole := r.attend(h, values, pages, rope, focus, plan)
		r.expectAttention(whole, lineageOf(c.branches), focus)
		dst, lse := r.output(count, h.QueryWidth()), r.denseOutput(kernels.F32, count, h.Query)
		layers = append(layers, layer{r.focus(focus, h), whole, dst, lse})
	}

	qkv := r.denseOutput(r.dtype, count, h.QKVWidth())
	graphs := map[kernels.Shape]kernels.Graph{}
	for back := range 3 {
		decode, rows := lastTokens(f, back)
		shape := plan.Load(decode)
		if graphs[shape] == nil {
			graphs[shape] = r.capture(func() {
				for _, l := range layers {
					r.Attention(l.dst, l.lse, qkv, pages, l.focus, plan)
				}
			})
		}
		r.Convert(qkv, r.denseInout(gathered(layers[0].whole.rotated(), rows)))
		graphs[shape].Launch()
		for i, l := range layers {
			requireSameBits(fmt.Sprint("dst of layer ", i), r.read(l.dst), gathered(l.whole.dst(), rows))
			requireSameBits(fmt.Sprint("lse of layer ", i), r.read(l.lse), gathered(l.whole.lse(), rows))
		}
	}
}
