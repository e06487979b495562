package cuda

// #include "experts.h"
import "C"

import (
	"math"

	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

// expertMatmul is one matmul of every expert, as one forest uses it.
type expertMatmul struct {
	plan            *plan
	weights         kernels.Stack
	site            site
	inputs, outputs int
	tile            tile // whose height Route cut the slots to
}

func (b *backend) expertMatmulOf(e kernels.Experts, loaded kernels.Plan) expertMatmul {
	p, first := b.planOf(loaded), e.Weights.First
	m := p.mixture()
	require(p.routed, "an expert matmul without a Route since the last Load")
	require(e.Weights.Count == m.Experts, "a stack of %d experts has a plan for %d", e.Weights.Count, m.Experts)
	require(e.Site.Parts() <= 1, "a site of experts has %d parts", e.Site.Parts())
	return expertMatmul{
		plan:    p,
		weights: e.Weights,
		site:    b.siteOf(kernels.Linear{Weight: first, Site: e.Site}, len(p.rows), loaded),
		inputs:  first.Cols,
		outputs: first.Rows,
		tile:    expertTile(m, len(p.rows)),
	}
}

func (m expertMatmul) adapted() bool { return m.site.plan != nil }

func (m expertMatmul) rowTiles() int { return slotTiles(m.plan.mixture(), len(m.plan.rows), m.tile) }

// slots checks a tensor of slots of the given width.
func (m expertMatmul) slots(name string, t kernels.Tensor, width int) C.SlotTensor {
	activation(name, t, len(m.plan.rows), m.plan.mixture().Active*width)
	slots := m.sharedSlot(name, t.SliceCols(0, width), width)
	slots.step = C.int(width)
	return slots
}

// sharedSlot checks a tensor whose row stands for all of a row's slots.
func (m expertMatmul) sharedSlot(name string, t kernels.Tensor, width int) C.SlotTensor {
	require(t.Rows*t.Stride/C.kVector <= math.MaxUint32, "%s is %+v, and must be within 64 GiB", name, t)
	return C.SlotTensor{first: activation(name, t, len(m.plan.rows), width)}
}

// input checks x, which has slots or one input that they share.
func (m expertMatmul) input(name string, x kernels.Tensor) C.SlotTensor {
	if x.Cols == m.inputs {
		return m.sharedSlot(name, x, m.inputs)
	}
	return m.slots(name, x, m.inputs)
}

// project sets u from x, or du from dy.
func (m expertMatmul) project(u, x C.SlotTensor, backward bool) {
	t := smallTile()
	grid := driver.Grid{m.rowTiles(), divideUp(m.plan.rank, t.cols), divideUp(m.tile.rows, t.rows)}
	launch(m.plan.backend, "expert_lora_project", grid, C.ExpertProjectParams{
		u: u, x: x, site: m.site.params(), grouping: m.plan.grouping(), backward: flag(backward),
	})
}

// multiply completes params and launches the version of a kernel for t, which is no lower than m's own tile.
func (m expertMatmul) multiply(prefix string, t tile, params C.ExpertLinearParams) {
	if first := m.weights.First; first.Format == kernels.Plain {
		params.plain = matrix("an expert's weight", first)
	} else {
		params.packed = packedMatrix("an expert's weight", first)
		prefix = "packed_" + prefix
	}
	params.expert_bytes = C.int64_t(m.weights.Stride())
	params.site = m.site.params()
	params.grouping = m.plan.grouping()
	params.row_tiles = C.int(m.rowTiles())
	params.col_tiles = C.int(divideUp(int(params.dst.first.cols), t.cols))
	launch(m.plan.backend, prefix+t.name, blocks(int(params.row_tiles*params.col_tiles)), params)
}

func (b *backend) ExpertLinear(dst, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	m := b.expertMatmulOf(e, p)
	params := C.ExpertLinearParams{
		dst: m.slots("ExpertLinear's dst", dst, m.outputs),
		x:   m.input("ExpertLinear's x", x),
	}
	if !e.Bias.Absent() {
		params.bias = raggedF32("ExpertLinear's bias", e.Bias, e.Weights.Count, m.outputs)
	}
	if m.adapted() {
		params.u = m.slots("ExpertLinear's u", u, m.plan.rank)
		m.project(params.u, params.x, false)
	}
	m.multiply("expert_linear_", m.tile, params)
}

// ExpertLinearBackward has the large tile only. Where slots are too few to fill it, reading the weights
// takes about as long as the arithmetic that is wasted.
func (b *backend) ExpertLinearBackward(dx, grad, du, dy, u, x kernels.Tensor, e kernels.Experts, p kernels.Plan) {
	m := b.expertMatmulOf(e, p)
	params := C.ExpertLinearParams{x: m.slots("ExpertLinearBackward's dy", dy, m.outputs)}
	if !dx.Absent() {
		params.dst = m.slots("ExpertLinearBackward's dx", dx, m.inputs)
	}
	if m.adapted() {
		require(m.plan.oneAdapter, "ExpertLinearBackward needs one adapter, which every segment has")
		params.u = m.slots("ExpertLinearBackward's du", du, m.plan.rank)
		m.adapterBackward(C.ExpertGradientParams{
			grad:     flat("ExpertLinearBackward's grad", grad, kernels.F32, m.plan.weights),
			du:       params.u,
			dy:       params.x,
			u:        m.slots("ExpertLinearBackward's u", u, m.plan.rank),
			x:        m.input("ExpertLinearBackward's x", x),
			site:     m.site.params(),
			grouping: m.plan.grouping(),
		})
	}
	if !dx.Absent() {
		m.multiply("expert_linear_backward_", largeTile(), params)
	}
}

// adapterBackward sets du and adds to the gradients of each expert's A and B.
func (m expertMatmul) adapterBackward(params C.ExpertGradientParams) {
	m.project(params.du, params.dy, true)
	t := smallTile()
	grid := driver.Grid{divideUp(max(m.inputs, m.outputs), t.cols), divideUp(m.plan.rank, t.rows), 2 * m.weights.Count}
	launch(m.plan.backend, "expert_lora_gradients", grid, params)
}
