package kerneltest

import (
	"fmt"
	"slices"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

type attentionCase struct {
	name     string
	heads    kernels.Heads
	branches []branch
	// deviation of the fused rows. At 8, scores overflow exp unless their maximum is subtracted.
	deviation float64
}

func (c attentionCase) String() string { return c.name + "/" + headsName(c.heads) }

// bushy forks inside a page, twice in one page, and at a page's edge, next to a second tree.
var bushy = []branch{{none, 37}, {0, 5}, {1, 1}, {1, 22}, {3, 3}, {3, 18}, {0, 33}, {0, 1}, {none, 2}, {8, 9}}

// group is a prompt with its completions.
func group(prompt int, completions ...int) []branch {
	branches := roots(prompt)
	for _, length := range completions {
		branches = append(branches, branch{0, length})
	}
	return branches
}

func attentionCases(size Size) []attentionCase {
	return sized(size, []attentionCase{
		{"one-row", heads(1, 1, 64), roots(1), 1},
		{"flat", heads(2, 2, 64), roots(65, 1, 64, 17), 1.5},
		{"flat", heads(3, 1, 128), roots(3, 70), 1.5},
		{"large-scores", heads(1, 1, 64), roots(140), 8},
		{"forest", heads(6, 2, 64), bushy, 1.5},
		{"forest", heads(2, 1, 128), bushy, 1.5},
		{"forest", heads(7, 1, 64), group(21, 11, 1, 50), 1.5},
		{"two-spans", heads(1, 1, 64), group(500, 45, 14, 1), 1.5},
		{"two-spans", heads(1, 1, 128), group(515, 3, 9), 1.5},
	}, []attentionCase{
		{"smollm2", heads(9, 3, 64), group(150, 60, 70, 1, 129), 1.5},
		{"qwen2", heads(14, 2, 64), bushy, 1.5},
		{"qwen3", heads(32, 8, 128), group(70, 40, 65), 1.5},
		{"large-scores", heads(1, 1, 128), roots(600), 8},
		{"five-spans", heads(1, 1, 64), group(1500, 600, 40), 1.5},
		{"three-spans", heads(2, 1, 128), group(1024, 66, 1), 1.5},
	})
}

func attentionChecks(size Size) []Check {
	var checks []Check
	for _, c := range attentionCases(size) {
		checks = append(checks,
			newCheck(fmt.Sprint("Attention/", c), func(r *rig) { checkAttention(r, c, focus{}) }),
			newCheck(fmt.Sprint("AttentionBackward/", c), func(r *rig) { checkAttentionBackward(r, c, focus{}) }),
		)
	}
	checks = append(checks, repeatCheck("AttentionBackward", func(r *rig) {
		checkAttentionBackward(r, attentionCase{"", heads(2, 1, 64), bushy, 1.5}, focus{})
	}))
	return slices.Concat(checks, decodeChecks(size), focusChecks(size))
}

// attended holds what RopeStore and Attention wrote, side by side.
type attended struct {
	heads kernels.Heads
	*mat.Dense
}

func (a attended) rotated() *mat.Dense { return colsOf(a.Dense, 0, a.heads.QKVWidth()) }

func (a attended) dst() *mat.Dense { return colsOf(a.Dense, a.heads.QKVWidth(), a.heads.QueryWidth()) }

func (a attended) lse() *mat.Dense {
	return colsOf(a.Dense, a.heads.QKVWidth()+a.heads.QueryWidth(), a.heads.Query)
}

// attend stores and attends to the rows of the loaded forest.
func (r *rig) attend(h kernels.Heads, qkv *mat.Dense, pages kernels.Tensor, rope kernels.Rope, focus focus, plan kernels.Plan) attended {
	rows := shapeOf(qkv).rows
	rotated, dst, lse := r.inout(qkv), r.output(rows, h.QueryWidth()), r.denseOutput(kernels.F32, rows, h.Query)
	r.RopeStore(rotated, pages, rotated, rope, plan)
	r.Attention(dst, lse, rotated, pages, r.focus(focus, h), plan)
	return attended{h, sideBySide(r.read(rotated), r.read(dst), r.read(lse))}
}

func (r *rig) expectAttention(got attended, l lineage, focus focus) {
	dst, lse := attention{got.heads, got.rotated(), l, roundoff(r.dtype), focus}.forward()
	r.expectValues("dst", got.dst(), r.dtype, dst)
	r.expectValues("lse", got.lse(), kernels.F32, lse)
}

func checkAttention(r *rig, c attentionCase, focus focus) {
	f, pool := r.newForest(c.branches)
	_, rope := r.newRope(ropeCase{heads: c.heads}, limitsOf(c.heads, 0, f).Context)
	qkv := r.random(r.dtype, f.Rows(), c.heads.QKVWidth(), c.deviation)
	got := r.attend(c.heads, qkv, r.pages(pool, c.heads), rope, focus, r.load(f, c.heads, 0))
	r.expectAttention(got, lineageOf(c.branches), focus)
}

func checkAttentionBackward(r *rig, c attentionCase, focus focus) {
	f, _ := r.newForest(c.branches)
	qkv := r.random(r.dtype, f.Rows(), c.heads.QKVWidth(), c.deviation)
	oracle := attention{c.heads, qkv, lineageOf(c.branches), roundoff(r.dtype), focus}
	exactDst, exactLSE := oracle.forward()
	dst, lse := rounded(r.dtype, exactDst.value), rounded(kernels.F32, exactLSE.value)
	ddst := r.activations(f.Rows(), c.heads.QueryWidth())
	dqkv := r.output(f.Rows(), c.heads.QKVWidth())
	r.AttentionBackward(dqkv, r.input(ddst), r.input(dst), r.denseInput(kernels.F32, lse), r.input(qkv),
		r.focus(focus, c.heads), r.load(f, c.heads, 0))
	r.expect("dqkv", dqkv, oracle.backward(ddst, dst, lse))
}
