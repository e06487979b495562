package cpu

// #include "calls.h"
import "C"

import "lockstep/kernels"

func (b *backend) Zero(dst kernels.Tensor) {
	b.do(func() {
		requireDense("Zero's dst", dst)
		run(b, b.kernels.copy, C.struct_copy_call{dst: C.uintptr_t(dst.Addr), bytes: C.long(dst.Buffer().Size)})
	})
}

func (b *backend) Convert(dst, src kernels.Tensor) {
	b.do(func() {
		count := src.Rows * src.Cols
		run(b, b.kernels.copy, C.struct_copy_call{
			dst:   flat("Convert's dst", dst, count),
			src:   flat("Convert's src", src, count),
			bytes: C.long(count * kernels.F32.Size()),
		})
	})
}

func (b *backend) SumSquares(dst, x kernels.Tensor) {
	b.do(func() {
		count := x.Rows * x.Cols
		run(b, b.kernels.sum_squares, C.struct_sum_squares_call{
			dst:   flat("SumSquares's dst", dst, kernels.SquareSums),
			x:     flat("SumSquares's x", x, count),
			count: C.long(count),
		})
	})
}

func (b *backend) AdamW(weights, moment1, moment2, grad kernels.Tensor, o kernels.AdamW) {
	b.do(func() {
		count := weights.Rows * weights.Cols
		run(b, b.kernels.adamw, C.struct_adamw_call{
			weights:       flat("AdamW's weights", weights, count),
			moment1:       flat("AdamW's moment1", moment1, count),
			moment2:       flat("AdamW's moment2", moment2, count),
			grad:          flat("AdamW's grad", grad, count),
			count:         C.long(count),
			learning_rate: C.float(o.LearningRate),
			beta1:         C.float(o.Beta1),
			beta2:         C.float(o.Beta2),
			eps:           C.float(o.Eps),
			weight_decay:  C.float(o.WeightDecay),
			correction1:   C.float(o.Correction1),
			correction2:   C.float(o.Correction2),
			grad_scale:    C.float(o.GradScale),
		})
	})
}
