package cpu

// #include "calls.h"
import "C"

import "lockstep/kernels"

func (b *backend) Route(choices, weights, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	b.do(func() {
		plan := b.planOf(p)
		run(b, b.kernels.route, C.struct_route_call{
			router:  plan.router(choices, logits, normalise),
			weights: floats("Route's weights", weights, plan.rows, plan.limits.Mixture.Active),
			routing: plan.routing,
		})
		plan.routed = true
	})
}

func (b *backend) RouteBackward(dlogits, dweights, choices, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	b.do(func() {
		plan := b.planOf(p)
		m := plan.limits.Mixture
		call := C.struct_route_backward_call{
			router:   plan.router(choices, logits, normalise),
			dlogits:  floats("RouteBackward's dlogits", dlogits, plan.rows, m.Experts),
			dweights: floats("RouteBackward's dweights", dweights, plan.rows, m.Active),
		}
		for _, expert := range elements[int32](choices.Addr, plan.rows*m.Active) {
			require(expert >= 0 && int(expert) < m.Experts, "RouteBackward of an expert that does not exist")
		}
		run(b, b.kernels.route_backward, call)
	})
}

func (p *plan) router(choices, logits kernels.Tensor, normalise bool) C.struct_router {
	m := p.limits.Mixture
	require(m.Experts > 0, "a router in a plan without a Mixture")
	return C.struct_router{
		choices:   integers("a router's choices", choices, p.rows, m.Active),
		logits:    floats("a router's logits", logits, p.rows, m.Experts),
		normalise: C.bool(normalise),
	}
}

func (b *backend) ExpertLinear(dst, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	b.do(func() {
		plan, w := b.planOf(p), e.Weights.First
		stack := plan.stack(e)
		call := C.struct_linear_call{
			dst:    plan.slots("ExpertLinear's dst", dst, w.Rows),
			x:      plan.expertInputs("ExpertLinear's x", x, w.Cols),
			bias:   optional("ExpertLinear's bias", e.Bias, e.Weights.Count, w.Rows),
			weight: matrix(w),
			site:   b.site(e.Site, e.Weights, p, plan.rows),
		}
		if call.site.forest != nil {
			call.u = plan.lowRankSlots("ExpertLinear's u", u)
		}
		run(b, b.kernels.expert_linear, C.struct_expert_linear_call{linear: call, stack: stack})
	})
}

func (b *backend) ExpertLinearBackward(dx, grad, du, dy, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	b.do(func() {
		plan, w := b.planOf(p), e.Weights.First
		stack := plan.stack(e)
		call := C.struct_linear_backward_call{
			dx:     optional("ExpertLinearBackward's dx", dx, plan.rows, plan.limits.Mixture.Active*w.Cols),
			dy:     plan.slots("ExpertLinearBackward's dy", dy, w.Rows),
			weight: matrix(w),
			site:   b.site(e.Site, e.Weights, p, plan.rows),
		}
		if call.site.forest != nil {
			call.grad.addr = flat("ExpertLinearBackward's grad", grad, plan.onlyAdapter().Weights.Cols)
			call.du = plan.lowRankSlots("ExpertLinearBackward's du", du)
			call.u = plan.lowRankSlots("ExpertLinearBackward's u", u)
			call.x = plan.expertInputs("ExpertLinearBackward's x", x, w.Cols)
		}
		run(b, b.kernels.expert_linear_backward, C.struct_expert_linear_backward_call{linear: call, stack: stack})
	})
}

func (p *plan) stack(e kernels.Experts) C.struct_stack {
	require(p.routed, "an expert matmul without a Route since the last Load")
	require(e.Weights.Count == p.limits.Mixture.Experts, "a stack must have a matrix for each expert")
	require(e.Site.Parts() <= 1, "the Site of experts has one part")
	return C.struct_stack{routing: p.routing, stride: C.long(e.Weights.Stride())}
}

func (p *plan) slots(name string, t kernels.Tensor, width int) C.struct_tensor {
	return floats(name, t, p.rows, p.limits.Mixture.Active*width)
}

// expertInputs checks a tensor that has slots, or one input that they share.
func (p *plan) expertInputs(name string, x kernels.Tensor, width int) C.struct_tensor {
	if x.Cols == width {
		return floats(name, x, p.rows, width)
	}
	return p.slots(name, x, width)
}

// lowRankSlots checks u or du, which may be wider than this forest needs.
func (p *plan) lowRankSlots(name string, t kernels.Tensor) C.struct_tensor {
	return floats(name, t, p.rows, max(t.Cols, p.limits.Mixture.Active*p.rank))
}

func (b *backend) Combine(dst, slots, weights kernels.Tensor) {
	b.do(func() {
		count := slotCount(slots, dst)
		run(b, b.kernels.combine, C.struct_combine_call{
			dst:     floats("Combine's dst", dst, dst.Rows, dst.Cols),
			slots:   floats("Combine's slots", slots, dst.Rows, count*dst.Cols),
			weights: optional("Combine's weights", weights, dst.Rows, count),
		})
	})
}

func (b *backend) CombineBackward(dslots, dweights, ddst, slots, weights kernels.Tensor) {
	b.do(func() {
		count := slotCount(slots, ddst)
		run(b, b.kernels.combine_backward, C.struct_combine_backward_call{
			dslots:   floats("CombineBackward's dslots", dslots, ddst.Rows, count*ddst.Cols),
			dweights: floats("CombineBackward's dweights", dweights, ddst.Rows, count),
			ddst:     floats("CombineBackward's ddst", ddst, ddst.Rows, ddst.Cols),
			slots:    floats("CombineBackward's slots", slots, ddst.Rows, count*ddst.Cols),
			weights:  floats("CombineBackward's weights", weights, ddst.Rows, count),
		})
	})
}

func slotCount(slots, sum kernels.Tensor) int {
	require(sum.Cols > 0, "a sum of slots without columns")
	return slots.Cols / sum.Cols
}
