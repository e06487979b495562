package cuda

// #include "params.h"
import "C"

import (
	"math"

	"lockstep/kernels"
)

func (b *backend) Zero(dst kernels.Tensor) {
	size := dst.Rows * dst.Cols
	vectors := size * dst.DType.Size() / vectorBytes
	launch(b, "zero", blocks(divideUp(vectors, C.kThreads)), C.FlatParams{
		dst:     flat("Zero's dst", dst, dst.DType, size),
		vectors: C.int64_t(vectors),
	})
}

func (b *backend) Convert(dst, src kernels.Tensor) {
	size := src.Rows * src.Cols
	launch(b, "convert", blocks(divideUp(size, C.kVector*C.kThreads)), C.FlatParams{
		dst:     flat("Convert's dst", dst, kernels.BF16, size),
		src:     flat("Convert's src", src, kernels.F32, size),
		vectors: C.int64_t(size / C.kVector),
	})
}

func (b *backend) SumSquares(dst, x kernels.Tensor) {
	size := x.Rows * x.Cols
	launch(b, "sum_squares", blocks(kernels.SquareSums), C.FlatParams{
		dst:     flat("SumSquares' dst", dst, kernels.F32, kernels.SquareSums),
		src:     flat("SumSquares' x", x, kernels.F32, size),
		vectors: C.int64_t(size / C.kVector),
	})
}

func (b *backend) AdamW(weights, moment1, moment2, grad kernels.Tensor, o kernels.AdamW) {
	size := weights.Rows * weights.Cols
	rate := float64(o.LearningRate)
	launch(b, "adamw", blocks(divideUp(size, C.kVector*C.kThreads)), C.AdamWParams{
		weights:          flat("AdamW's weights", weights, kernels.F32, size),
		moment1:          flat("AdamW's moment1", moment1, kernels.F32, size),
		moment2:          flat("AdamW's moment2", moment2, kernels.F32, size),
		grad:             flat("AdamW's grad", grad, kernels.F32, size),
		vectors:          C.int64_t(size / C.kVector),
		grad_scale:       C.float(o.GradScale),
		beta1:            C.float(o.Beta1),
		beta2:            C.float(o.Beta2),
		eps:              C.float(o.Eps),
		decay:            C.float(1 - rate*float64(o.WeightDecay)),
		step:             C.float(rate / float64(o.Correction1)),
		root_correction2: C.float(math.Sqrt(float64(o.Correction2))),
	})
}
