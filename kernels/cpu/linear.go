package cpu

// #include "calls.h"
import "C"

import "lockstep/kernels"

func (b *backend) Linear(dst, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	b.do(func() {
		call := C.struct_linear_call{
			dst:    floats("Linear's dst", dst, x.Rows, l.Weight.Rows),
			x:      floats("Linear's x", x, x.Rows, l.Weight.Cols),
			bias:   optional("Linear's bias", l.Bias, 1, l.Weight.Rows),
			weight: matrix(l.Weight),
			site:   b.site(l.Site, kernels.Stack{First: l.Weight, Count: 1}, p, x.Rows),
		}
		if call.site.forest != nil {
			call.u = lowRank("Linear's u", u, call.site)
		}
		run(b, b.kernels.linear, call)
	})
}

func (b *backend) LinearBackward(dx, grad, du, dy, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	b.do(func() {
		call := C.struct_linear_backward_call{
			dx:     optional("LinearBackward's dx", dx, dy.Rows, l.Weight.Cols),
			dy:     floats("LinearBackward's dy", dy, dy.Rows, l.Weight.Rows),
			weight: matrix(l.Weight),
			site:   b.site(l.Site, kernels.Stack{First: l.Weight, Count: 1}, p, dy.Rows),
		}
		if call.site.forest != nil {
			call.grad.addr = flat("LinearBackward's grad", grad, b.planOf(p).onlyAdapter().Weights.Cols)
			call.du = lowRank("LinearBackward's du", du, call.site)
			call.u = lowRank("LinearBackward's u", u, call.site)
			call.x = floats("LinearBackward's x", x, dy.Rows, l.Weight.Cols)
		}
		run(b, b.kernels.linear_backward, call)
	})
}

// site describes the adapters' share in a matmul. It has no forest if they have none.
func (b *backend) site(s kernels.Site, w kernels.Stack, p kernels.Plan, rows int) C.struct_site {
	parts := s.Parts()
	if parts == 0 {
		return C.struct_site{}
	}
	plan := b.planOf(p)
	require(rows == plan.rows, "a matmul with a Site must have the forest's rows")
	site := C.struct_site{index: C.long(s.Index), parts: C.long(parts)}
	for i, width := range s.Widths[:parts] {
		site.starts[i+1] = site.starts[i] + C.long(width)
	}
	require(int(site.starts[parts]) == w.First.Rows, "a Site's widths must add up to the matrix's rows")
	for _, a := range plan.adapters {
		checkBlocks(a, s, w)
	}
	if len(plan.adapters) > 0 && rows > 0 {
		site.forest = plan.forest
	}
	return site
}

// checkBlocks panics unless a's blocks for a matmul lie within its weights.
func checkBlocks(a kernels.Adapter, s kernels.Site, w kernels.Stack) {
	require(s.Index >= 0 && s.Index < a.Offsets.Rows, "a Site that an adapter's offsets lack")
	offsets := elements[int32](a.Offsets.SliceRows(s.Index, 1).Addr, s.Parts())
	for part, offset := range offsets {
		size := w.Count * a.Rank * (w.First.Cols + s.Widths[part])
		require(offset < 0 || int(offset)+size <= a.Weights.Cols, "a block outside its adapter's weights")
	}
}

// lowRank checks u or du, which may be wider than this forest needs.
func lowRank(name string, t kernels.Tensor, site C.struct_site) C.struct_tensor {
	return floats(name, t, int(site.forest.row_count), max(t.Cols, int(site.parts*site.forest.rank)))
}

func (p *plan) onlyAdapter() kernels.Adapter {
	first := p.rowTable[0]
	require(len(p.adapters) == 1 && first.adapter == 0 && int(first.adapter_end) == p.rows,
		"a backward needs one adapter, on every segment")
	return p.adapters[0]
}
