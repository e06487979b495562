package kerneltest

import (
	"fmt"

	"lockstep/kernels"
)

func heads(query, kv, dim int) kernels.Heads { return kernels.Heads{Query: query, KV: kv, Dim: dim} }

func headsName(h kernels.Heads) string { return fmt.Sprintf("q%d-kv%d-d%d", h.Query, h.KV, h.Dim) }

type ropeCase struct {
	heads kernels.Heads
	norms bool
}

func (c ropeCase) String() string {
	if c.norms {
		return headsName(c.heads) + "-norms"
	}
	return headsName(c.heads)
}

// ropeBranches has positions that differ from row numbers.
var ropeBranches = []branch{{none, 1}, {none, 61}, {1, 7}, {1, 2}}

func ropeChecks(size Size) []Check {
	var checks []Check
	for _, c := range sized(size,
		[]ropeCase{{heads(3, 1, 64), false}, {heads(2, 2, 64), true}, {heads(1, 1, 128), false}, {heads(7, 1, 128), true}},
		[]ropeCase{{heads(9, 3, 64), false}, {heads(32, 8, 128), true}},
	) {
		checks = append(checks,
			newCheck(fmt.Sprint("RopeStore/", c), func(r *rig) { checkRope(r, c) }),
			newCheck(fmt.Sprint("RopeBackward/", c), func(r *rig) { checkRopeBackward(r, c) }),
		)
	}
	return append(checks, repeatCheck("RopeBackward", func(r *rig) { checkRopeBackward(r, ropeCase{heads(2, 1, 64), true}) }))
}

func (r *rig) newRope(c ropeCase, positions int) (rotary, kernels.Rope) {
	o := rotary{heads: c.heads, table: ropeTable(positions, c.heads.Dim)}
	if c.norms {
		o.queryNorm, o.keyNorm = r.normWeight(c.heads.Dim), r.normWeight(c.heads.Dim)
	}
	return o, kernels.Rope{
		Table:     r.denseInput(kernels.F32, o.table),
		QueryNorm: r.denseInput(kernels.F32, o.queryNorm),
		KeyNorm:   r.denseInput(kernels.F32, o.keyNorm),
		Eps:       normEps,
	}
}

// checkRope leaves the pages, whose layout is the back end's own, to the checks of attention.
func checkRope(r *rig, c ropeCase) {
	f, pool := r.newForest(ropeBranches)
	oracle, rope := r.newRope(c, limitsOf(c.heads, 0, f).Context)
	qkv := r.normInput(shape{f.Rows(), c.heads.QKVWidth()})
	plan := r.load(f, c.heads, 0)
	dst, inPlace := r.output(f.Rows(), c.heads.QKVWidth()), r.inout(qkv)
	r.RopeStore(dst, r.pages(pool, c.heads), r.input(qkv), rope, plan)
	r.RopeStore(inPlace, r.pages(pool, c.heads), inPlace, rope, plan)
	want := oracle.forward(qkv, lineageOf(ropeBranches).positions())
	got := r.expect("dst", dst, withinRow(want, sumError(c.heads.Dim)))
	requireSameBits("dst in place", r.read(inPlace), got)
}

func checkRopeBackward(r *rig, c ropeCase) {
	f, _ := r.newForest(ropeBranches)
	oracle, rope := r.newRope(c, limitsOf(c.heads, 0, f).Context)
	s := shape{f.Rows(), c.heads.QKVWidth()}
	qkv, ddst := r.normInput(s), r.activations(s.rows, s.cols)
	dqkv, qkvIn := r.inout(ddst), r.input(qkv)
	if !c.norms {
		qkvIn = r.output(s.rows, s.cols) // poisoned, since it must not be read
	}
	r.RopeBackward(dqkv, qkvIn, rope, r.load(f, c.heads, 0))
	want := oracle.backward(ddst, qkv, lineageOf(ropeBranches).positions())
	r.expect("dqkv", dqkv, withinRow(want, sumError(c.heads.Dim)))
}
