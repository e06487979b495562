package cuda

// #include "params.h"
import "C"

import "lockstep/kernels"

func (b *backend) SwiGLU(dst, gateUp kernels.Tensor, gate kernels.Gate) {
	launch(b, "swiglu", rowGrid(dst.Rows, dst.Cols, C.kVector), C.SwiGLUParams{
		dst:     activation("SwiGLU's dst", dst, dst.Rows, dst.Cols),
		gate_up: activation("SwiGLU's gateUp", gateUp, dst.Rows, 2*dst.Cols),
		gate:    gateOf(gate, dst.Cols),
	})
}

func (b *backend) SwiGLUBackward(dgateUp, ddst, gateUp kernels.Tensor, gate kernels.Gate) {
	launch(b, "swiglu_backward", rowGrid(ddst.Rows, ddst.Cols, C.kVector), C.SwiGLUBackwardParams{
		dgate_up: activation("SwiGLUBackward's dgateUp", dgateUp, ddst.Rows, 2*ddst.Cols),
		ddst:     activation("SwiGLUBackward's ddst", ddst, ddst.Rows, ddst.Cols),
		gate_up:  activation("SwiGLUBackward's gateUp", gateUp, ddst.Rows, 2*ddst.Cols),
		gate:     gateOf(gate, ddst.Cols),
	})
}

func gateOf(g kernels.Gate, cols int) C.Gate {
	slots := max(g.Slots, 1)
	require(cols%(slots*kernels.Align) == 0, "%d columns are not %d slots of a multiple of %d", cols, slots, kernels.Align)
	return C.Gate{width: C.int(cols / slots), limit: C.float(max(g.Limit, 0)), sharpness: C.float(g.Sharpness)}
}
