//go:build sanitize

package cpu

import "lockstep/kernels"

// Each op names the memory that its kernel may touch. One that is missing here may touch none.

func (f fenced) Embed(dst kernels.Tensor, table kernels.Matrix, p kernels.Plan) {
	defer f.expose(p, dst, panelsOf(table))()
	f.backend.Embed(dst, table, p)
}

func (f fenced) AddNorm(dst, sum, x, delta, weight kernels.Tensor, eps float32) {
	defer f.expose(nil, dst, sum, x, delta, weight)()
	f.backend.AddNorm(dst, sum, x, delta, weight, eps)
}

func (f fenced) AddNormBackward(dsum, ddst, sum, weight kernels.Tensor, eps float32) {
	defer f.expose(nil, dsum, ddst, sum, weight)()
	f.backend.AddNormBackward(dsum, ddst, sum, weight, eps)
}

func (f fenced) Linear(dst, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	defer f.expose(p, dst, u, x, panelsOf(l.Weight), l.Bias)()
	f.backend.Linear(dst, u, x, l, p)
}

func (f fenced) LinearBackward(dx, grad, du, dy, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	defer f.expose(p, dx, grad, du, dy, u, x, panelsOf(l.Weight))()
	f.backend.LinearBackward(dx, grad, du, dy, u, x, l, p)
}

func (f fenced) Route(choices, weights, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	defer f.expose(p, choices, weights, logits)()
	f.backend.Route(choices, weights, logits, normalise, p)
}

func (f fenced) RouteBackward(dlogits, dweights, choices, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	defer f.expose(p, dlogits, dweights, choices, logits)()
	f.backend.RouteBackward(dlogits, dweights, choices, logits, normalise, p)
}

func (f fenced) ExpertLinear(dst, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	defer f.expose(p, dst, u, x, panelsOfStack(e.Weights), e.Bias)()
	f.backend.ExpertLinear(dst, u, x, e, p)
}

func (f fenced) ExpertLinearBackward(dx, grad, du, dy, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	defer f.expose(p, dx, grad, du, dy, u, x, panelsOfStack(e.Weights))()
	f.backend.ExpertLinearBackward(dx, grad, du, dy, u, x, e, p)
}

func (f fenced) Combine(dst, slots, weights kernels.Tensor) {
	defer f.expose(nil, dst, slots, weights)()
	f.backend.Combine(dst, slots, weights)
}

func (f fenced) CombineBackward(dslots, dweights, ddst, slots, weights kernels.Tensor) {
	defer f.expose(nil, dslots, dweights, ddst, slots, weights)()
	f.backend.CombineBackward(dslots, dweights, ddst, slots, weights)
}

func (f fenced) RopeStore(dst, pages, qkv kernels.Tensor, r kernels.Rope, p kernels.Plan) {
	defer f.expose(p, dst, pages, qkv, r.Table, r.QueryNorm, r.KeyNorm)()
	f.backend.RopeStore(dst, pages, qkv, r, p)
}

func (f fenced) RopeBackward(dqkv, qkv kernels.Tensor, r kernels.Rope, p kernels.Plan) {
	defer f.expose(p, dqkv, qkv, r.Table, r.QueryNorm, r.KeyNorm)()
	f.backend.RopeBackward(dqkv, qkv, r, p)
}

func (f fenced) Attention(dst, lse, qkv, pages kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	defer f.expose(p, dst, lse, qkv, pages, focus.Sinks)()
	f.backend.Attention(dst, lse, qkv, pages, focus, p)
}

func (f fenced) AttentionBackward(dqkv, ddst, dst, lse, qkv kernels.Tensor, focus kernels.Focus, p kernels.Plan) {
	defer f.expose(p, dqkv, ddst, dst, lse, qkv, focus.Sinks)()
	f.backend.AttentionBackward(dqkv, ddst, dst, lse, qkv, focus, p)
}

func (f fenced) SwiGLU(dst, gateUp kernels.Tensor, gate kernels.Gate) {
	defer f.expose(nil, dst, gateUp)()
	f.backend.SwiGLU(dst, gateUp, gate)
}

func (f fenced) SwiGLUBackward(dgateUp, ddst, gateUp kernels.Tensor, gate kernels.Gate) {
	defer f.expose(nil, dgateUp, ddst, gateUp)()
	f.backend.SwiGLUBackward(dgateUp, ddst, gateUp, gate)
}

func (f fenced) Gather(dst, src, rows kernels.Tensor) {
	defer f.expose(nil, dst, src, rows)()
	f.backend.Gather(dst, src, rows)
}

func (f fenced) Scatter(dst, src, rows kernels.Tensor) {
	defer f.expose(nil, dst, src, rows)()
	f.backend.Scatter(dst, src, rows)
}

func (f fenced) GatherBackward(dsrc, ddst, rows, weights kernels.Tensor) {
	defer f.expose(nil, dsrc, ddst, rows, weights)()
	f.backend.GatherBackward(dsrc, ddst, rows, weights)
}

func (f fenced) Logprobs(logp, lse, logits, picks kernels.Tensor) {
	defer f.expose(nil, logp, lse, logits, picks)()
	f.backend.Logprobs(logp, lse, logits, picks)
}

func (f fenced) LogprobsBackward(dlogits, logits, lse, picks kernels.Tensor) {
	defer f.expose(nil, dlogits, logits, lse, picks)()
	f.backend.LogprobsBackward(dlogits, logits, lse, picks)
}

func (f fenced) MultiLogprobs(logp, logits, picks, ends kernels.Tensor) {
	defer f.expose(nil, logp, logits, picks, ends)()
	f.backend.MultiLogprobs(logp, logits, picks, ends)
}

func (f fenced) MultiLogprobsBackward(dlogits, logits, picks, ends, weights kernels.Tensor) {
	defer f.expose(nil, dlogits, logits, picks, ends, weights)()
	f.backend.MultiLogprobsBackward(dlogits, logits, picks, ends, weights)
}

func (f fenced) Sample(tokens, logp, logits, draws kernels.Tensor) {
	defer f.expose(nil, tokens, logp, logits, draws)()
	f.backend.Sample(tokens, logp, logits, draws)
}

func (f fenced) Zero(dst kernels.Tensor) {
	defer f.expose(nil, dst)()
	f.backend.Zero(dst)
}

func (f fenced) Convert(dst, src kernels.Tensor) {
	defer f.expose(nil, dst, src)()
	f.backend.Convert(dst, src)
}

func (f fenced) SumSquares(dst, x kernels.Tensor) {
	defer f.expose(nil, dst, x)()
	f.backend.SumSquares(dst, x)
}

func (f fenced) AdamW(weights, moment1, moment2, grad kernels.Tensor, o kernels.AdamW) {
	defer f.expose(nil, weights, moment1, moment2, grad)()
	f.backend.AdamW(weights, moment1, moment2, grad, o)
}
