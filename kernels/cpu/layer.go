package cpu

// #include "calls.h"
import "C"

import "lockstep/kernels"

func (b *backend) Embed(dst kernels.Tensor, table kernels.Matrix, p kernels.Plan) {
	b.do(func() {
		plan := b.planOf(p)
		require(plan.vocabulary <= table.Rows, "Embed of a token outside the table")
		run(b, b.kernels.embed, C.struct_embed_call{
			dst:    floats("Embed's dst", dst, plan.rows, table.Cols),
			table:  plainMatrix("Embed's table", table),
			forest: plan.forest,
		})
	})
}

func (b *backend) AddNorm(dst, sum, x, delta, weight kernels.Tensor, eps float32) {
	b.do(func() {
		require(sum.Absent() == delta.Absent(), "AddNorm takes sum and delta, or neither")
		run(b, b.kernels.norm, C.struct_norm_call{
			dst:    floats("AddNorm's dst", dst, x.Rows, x.Cols),
			sum:    optional("AddNorm's sum", sum, x.Rows, x.Cols),
			x:      floats("AddNorm's x", x, x.Rows, x.Cols),
			delta:  optional("AddNorm's delta", delta, x.Rows, x.Cols),
			weight: floats("AddNorm's weight", weight, 1, x.Cols),
			eps:    C.float(eps),
		})
	})
}

func (b *backend) AddNormBackward(dsum, ddst, sum, weight kernels.Tensor, eps float32) {
	b.do(func() {
		run(b, b.kernels.norm_backward, C.struct_norm_backward_call{
			dsum:   floats("AddNormBackward's dsum", dsum, sum.Rows, sum.Cols),
			ddst:   floats("AddNormBackward's ddst", ddst, sum.Rows, sum.Cols),
			sum:    floats("AddNormBackward's sum", sum, sum.Rows, sum.Cols),
			weight: floats("AddNormBackward's weight", weight, 1, sum.Cols),
			eps:    C.float(eps),
		})
	})
}

func (b *backend) RopeStore(dst, pages, qkv kernels.Tensor, r kernels.Rope, p kernels.Plan) {
	b.do(func() {
		plan := b.planOf(p)
		run(b, b.kernels.rope_store, C.struct_rope_call{
			dst:    plan.qkv("RopeStore's dst", dst),
			pages:  plan.pagePool("RopeStore's pages", pages),
			qkv:    plan.qkv("RopeStore's qkv", qkv),
			rope:   plan.rope(r),
			forest: plan.forest,
		})
	})
}

func (b *backend) RopeBackward(dqkv, qkv kernels.Tensor, r kernels.Rope, p kernels.Plan) {
	b.do(func() {
		plan := b.planOf(p)
		call := C.struct_rope_backward_call{
			dqkv:   plan.qkv("RopeBackward's dqkv", dqkv),
			rope:   plan.rope(r),
			forest: plan.forest,
		}
		if !r.QueryNorm.Absent() {
			call.qkv = plan.qkv("RopeBackward's qkv", qkv)
		}
		run(b, b.kernels.rope_backward, call)
	})
}

func (b *backend) Attention(dst, lse, qkv, pages kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	b.do(func() {
		plan := b.planOf(p)
		h := plan.limits.Heads
		run(b, b.kernels.attention, C.struct_attention_call{
			dst:    floats("Attention's dst", dst, plan.rows, h.QueryWidth()),
			lse:    optional("Attention's lse", lse, plan.rows, h.Query),
			qkv:    plan.qkv("Attention's qkv", qkv),
			pages:  plan.pagePool("Attention's pages", pages),
			focus:  plan.focus(focus),
			forest: plan.forest,
		})
	})
}

func (b *backend) AttentionBackward(dqkv, ddst, dst, lse, qkv kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	b.do(func() {
		plan := b.planOf(p)
		h := plan.limits.Heads
		require(!plan.limits.ForwardOnly, "AttentionBackward got a forward-only plan")
		require(plan.complete, "AttentionBackward needs every root at position 0")
		run(b, b.kernels.attention_backward, C.struct_attention_backward_call{
			dqkv:   plan.qkv("AttentionBackward's dqkv", dqkv),
			ddst:   floats("AttentionBackward's ddst", ddst, plan.rows, h.QueryWidth()),
			dst:    floats("AttentionBackward's dst", dst, plan.rows, h.QueryWidth()),
			lse:    floats("AttentionBackward's lse", lse, plan.rows, h.Query),
			qkv:    plan.qkv("AttentionBackward's qkv", qkv),
			focus:  plan.focus(kernels.Focus{Window: focus.Window}),
			forest: plan.forest,
		})
	})
}

func (b *backend) SwiGLU(dst, gateUp kernels.Tensor, gate kernels.Gate) {
	b.do(func() {
		run(b, b.kernels.swiglu, C.struct_swiglu_call{
			dst:     floats("SwiGLU's dst", dst, dst.Rows, dst.Cols),
			gate_up: floats("SwiGLU's gateUp", gateUp, dst.Rows, 2*dst.Cols),
			gate:    gateOf(gate, dst.Cols),
		})
	})
}

func (b *backend) SwiGLUBackward(dgateUp, ddst, gateUp kernels.Tensor, gate kernels.Gate) {
	b.do(func() {
		run(b, b.kernels.swiglu_backward, C.struct_swiglu_backward_call{
			dgate_up: floats("SwiGLUBackward's dgateUp", dgateUp, ddst.Rows, 2*ddst.Cols),
			ddst:     floats("SwiGLUBackward's ddst", ddst, ddst.Rows, ddst.Cols),
			gate_up:  floats("SwiGLUBackward's gateUp", gateUp, ddst.Rows, 2*ddst.Cols),
			gate:     gateOf(gate, ddst.Cols),
		})
	})
}

func gateOf(g kernels.Gate, cols int) C.struct_gate {
	slots := max(g.Slots, 1)
	require(cols%slots == 0, "Gate's slots must divide the width")
	return C.struct_gate{slots: C.long(slots), limit: C.float(max(g.Limit, 0)), sharpness: C.float(g.Sharpness)}
}

func (p *plan) focus(f kernels.Focus) C.struct_focus {
	require(f.Window >= 0, "a negative window")
	return C.struct_focus{window: C.long(f.Window), sinks: optional("Focus's sinks", f.Sinks, 1, p.limits.Heads.Query)}
}

func (p *plan) qkv(name string, t kernels.Tensor) C.struct_tensor {
	return floats(name, t, p.rows, p.limits.Heads.QKVWidth())
}

func (p *plan) pagePool(name string, t kernels.Tensor) C.struct_tensor {
	return floats(name, t, max(t.Rows, p.pageCount), p.limits.Heads.PageWidth())
}

func (p *plan) rope(r kernels.Rope) C.struct_rope {
	dim := p.limits.Heads.Dim
	require(r.QueryNorm.Absent() == r.KeyNorm.Absent(), "Rope takes both norms, or neither")
	return C.struct_rope{
		table:      floats("Rope's table", r.Table, max(r.Table.Rows, p.positions), dim),
		query_norm: optional("Rope's query norm", r.QueryNorm, 1, dim),
		key_norm:   optional("Rope's key norm", r.KeyNorm, 1, dim),
		eps:        C.float(r.Eps),
	}
}
