package cuda

// #include "params.h"
import "C"

import "lockstep/kernels"

func (b *backend) Embed(dst kernels.Tensor, table kernels.Matrix, loaded kernels.Plan) {
	p := b.planOf(loaded)
	require(p.lastToken < table.Rows, "token %d is beyond the table's %d", p.lastToken, table.Rows)
	launch(b, "gather", rowGrid(dst.Rows, dst.Cols, C.kVector), C.GatherParams{
		dst:          activation("Embed's dst", dst, len(p.rows), table.Cols),
		src:          matrix("Embed's table", table),
		indices:      p.rowsAt, // a row's record starts with its token
		index_stride: C.sizeof_Row / C.sizeof_int,
	})
}

func (b *backend) Gather(dst, src, rows kernels.Tensor) {
	launch(b, "gather", rowGrid(dst.Rows, dst.Cols, C.kVector), C.GatherParams{
		dst:          activation("Gather's dst", dst, dst.Rows, src.Cols),
		src:          activation("Gather's src", src, src.Rows, src.Cols),
		indices:      dense("Gather's rows", rows, kernels.I32, dst.Rows, 1),
		index_stride: 1,
	})
}

func (b *backend) Scatter(dst, src, rows kernels.Tensor) {
	launch(b, "scatter", rowGrid(src.Rows, src.Cols, C.kVector), C.GatherParams{
		dst:          activation("Scatter's dst", dst, dst.Rows, src.Cols),
		src:          activation("Scatter's src", src, src.Rows, src.Cols),
		indices:      dense("Scatter's rows", rows, kernels.I32, src.Rows, 1),
		index_stride: 1,
	})
}

func (b *backend) GatherBackward(dsrc, ddst, rows, weights kernels.Tensor) {
	launch(b, "gather_backward", rowGrid(dsrc.Rows, dsrc.Cols, C.kVector), C.GatherBackwardParams{
		dsrc:    activation("GatherBackward's dsrc", dsrc, dsrc.Rows, dsrc.Cols),
		ddst:    activation("GatherBackward's ddst", ddst, ddst.Rows, dsrc.Cols),
		indices: dense("GatherBackward's rows", rows, kernels.I32, ddst.Rows, 1),
		weights: dense("GatherBackward's weights", weights, kernels.F32, ddst.Rows, 1),
	})
}
