package kerneltest

import (
	"fmt"

	"lockstep/kernels"
)

// nested has branches of unequal lengths, on both sides of a page's edge; two of them share a second page.
var nested = []branch{{none, 70}, {0, 60}, {1, 9}, {1, 1}, {0, 3}, {0, 59}, {0, 1}, {none, 64}, {7, 2}, {7, 1}}

// branchChecks decode the branches of groups, which have pages in common.
func branchChecks(size Size) []Check {
	var checks []Check
	for _, c := range sized(size, []attentionCase{
		{"nested", heads(2, 1, 128), nested, 1.5},
		{"two-spans", heads(1, 1, 64), group(500, 14, 12, 13, 1), 1.5},
	}, []attentionCase{
		{"qwen3", heads(16, 8, 128), group(130, 64, 1, 62, 63, 30, 30, 30, 7), 1.5},
		{"shared-spans", heads(4, 1, 128), group(1030, 5, 70, 1), 1.5},
	}) {
		checks = append(checks, newCheck(fmt.Sprint("Attention/bits/branches/", c), func(r *rig) { checkBranches(r, c, focus{}) }))
	}
	return checks
}

// checkBranches computes a forest, and then the last row of every segment again as one decode step.
// Each is followed by the row before it, so that neighbours also see unequal parts of one page.
func checkBranches(r *rig, c attentionCase, focus focus) {
	f, pool := r.newForest(c.branches)
	_, rope := r.newRope(ropeCase{heads: c.heads}, limitsOf(c.heads, 0, f).Context)
	qkv, pages := r.random(r.dtype, f.Rows(), c.heads.QKVWidth(), c.deviation), r.pages(pool, c.heads)
	whole := r.attend(c.heads, qkv, pages, rope, focus, r.load(f, c.heads, 0))

	step := &kernels.Forest{}
	var rows []int
	end := 0
	for _, s := range f.Segments {
		end += len(s.Tokens)
		for back := 1; back <= min(2, len(s.Tokens)); back++ {
			step.Segments = append(step.Segments, kernels.Segment{
				Parent: none, Pos: endOf(s) - back, Adapter: none, Tokens: make([]int32, 1), Pages: s.Pages,
			})
			rows = append(rows, end-back)
		}
	}
	got := r.attend(c.heads, gathered(qkv, rows), pages, rope, focus, r.load(step, c.heads, 0))
	requireSameBits("decode", got.Dense, gathered(whole.Dense, rows))
}
