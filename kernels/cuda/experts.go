package cuda

import "lockstep/kernels"

func (b *backend) Route(choices, weights, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	panic("cuda: TODO")
}

func (b *backend) RouteBackward(dlogits, dweights, choices, logits kernels.Tensor, normalise bool, p kernels.Plan) {
	panic("cuda: TODO")
}

func (b *backend) ExpertLinear(dst, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	panic("cuda: TODO")
}

func (b *backend) ExpertLinearBackward(dx, grad, du, dy, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	panic("cuda: TODO")
}

func (b *backend) Combine(dst, slots, weights kernels.Tensor) {
	panic("cuda: TODO")
}

func (b *backend) CombineBackward(dslots, dweights, ddst, slots, weights kernels.Tensor) {
	panic("cuda: TODO")
}
