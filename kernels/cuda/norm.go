package cuda

// #include "params.h"
import "C"

import "lockstep/kernels"

func (b *backend) AddNorm(dst, sum, x, delta, weight kernels.Tensor, eps float32) {
	params := C.NormParams{
		dst:    activation("AddNorm's dst", dst, x.Rows, x.Cols),
		x:      activation("AddNorm's x", x, x.Rows, x.Cols),
		weight: weightRow("AddNorm's weight", weight, x.Cols),
		eps:    C.float(eps),
	}
	if !delta.Absent() || !sum.Absent() {
		params.sum = activation("AddNorm's sum", sum, x.Rows, x.Cols)
		params.delta = activation("AddNorm's delta", delta, x.Rows, x.Cols)
	}
	launch(b, "add_norm", blocks(x.Rows), params)
}

func (b *backend) AddNormBackward(dsum, ddst, sum, weight kernels.Tensor, eps float32) {
	launch(b, "add_norm_backward", blocks(sum.Rows), C.NormBackwardParams{
		dsum:   activation("AddNormBackward's dsum", dsum, sum.Rows, sum.Cols),
		ddst:   activation("AddNormBackward's ddst", ddst, sum.Rows, sum.Cols),
		sum:    activation("AddNormBackward's sum", sum, sum.Rows, sum.Cols),
		weight: weightRow("AddNormBackward's weight", weight, sum.Cols),
		eps:    C.float(eps),
	})
}
