package cuda

// #include "params.h"
import "C"

import (
	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

// ropeColumns is the share of one thread: a vector from each half of a head.
const ropeColumns = 2 * C.kVector

func ropeParams(r kernels.Rope, p *plan) C.RopeParams {
	dim := p.limits.Heads.Dim
	require(p.lastPosition < r.Table.Rows, "position %d is beyond the rotation table's %d", p.lastPosition, r.Table.Rows)
	params := C.RopeParams{
		table: raggedF32("the rotation table", r.Table, r.Table.Rows, dim),
		rows:  p.rowsAt,
		heads: p.heads(),
		eps:   C.float(r.Eps),
	}
	if !r.QueryNorm.Absent() || !r.KeyNorm.Absent() {
		params.query_norm = weightRow("the query norm", r.QueryNorm, dim)
		params.key_norm = weightRow("the key norm", r.KeyNorm, dim)
	}
	return params
}

func (b *backend) RopeStore(dst, pages, qkv kernels.Tensor, r kernels.Rope, loaded kernels.Plan) {
	p := b.planOf(loaded)
	h := p.limits.Heads
	params := ropeParams(r, p)
	params.dst = p.qkv("RopeStore's dst", dst)
	params.qkv = p.qkv("RopeStore's qkv", qkv)
	params.pages = p.pool(pages)
	launch(b, "rope_store", rowGrid(len(p.rows), h.QKVWidth(), ropeColumns), params)
	launch(b, "copy_pages", driver.Grid{len(p.copies), 2 * h.KV, 1},
		C.CopyParams{pages: params.pages, copies: p.copiesAt, heads: params.heads})
}

func (b *backend) RopeBackward(dqkv, qkv kernels.Tensor, r kernels.Rope, loaded kernels.Plan) {
	p := b.planOf(loaded)
	h := p.limits.Heads
	params := ropeParams(r, p)
	params.dst = p.qkv("RopeBackward's dqkv", dqkv)
	if params.query_norm != 0 {
		params.qkv = p.qkv("RopeBackward's qkv", qkv)
	}
	launch(b, "rope_backward", rowGrid(len(p.rows), h.QueryWidth()+h.KVWidth(), ropeColumns), params)
}
