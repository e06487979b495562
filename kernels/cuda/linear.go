package cuda

// #include "experts.h"
import "C"

import (
	"slices"

	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

// A projection with at most splitRows rows and at least splitChunks chunks gives each chunk its own
// block. With fewer chunks the second launch would cost more than it saves.
const (
	splitRows   = 256
	splitChunks = 3
)

// tile is the shape of a matmul's block. All shapes give the same bits.
type tile struct {
	name                      string
	rows, cols, depth, stages int
}

func (t tile) shared() int { return t.stages * (t.rows + t.cols) * t.depth * kernels.BF16.Size() }

func (t tile) colTiles(widths []int) int {
	count := 0
	for _, width := range widths {
		count += divideUp(width, t.cols)
	}
	return count
}

func largeTile() tile {
	return tile{"large", C.kLargeRows, C.kLargeCols, C.kLargeDepth, C.kLargeStages}
}

func mediumTile() tile {
	return tile{"medium", C.kMediumRows, C.kMediumCols, C.kMediumDepth, C.kMediumStages}
}

func smallTile() tile {
	return tile{"small", C.kSmallRows, C.kSmallCols, C.kSmallDepth, C.kSmallStages}
}

func thinTile() tile {
	return tile{"thin", C.kThinRows, C.kThinCols, C.kThinDepth, C.kThinStages}
}

func forwardTiles() []tile { return []tile{largeTile(), mediumTile(), smallTile(), thinTile()} }

// backwardTiles has only the large tile for packed weights: a lower one decodes each weight more often.
func backwardTiles(f kernels.Format) []tile {
	if f != kernels.Plain {
		return []tile{largeTile()}
	}
	return []tile{largeTile(), mediumTile()}
}

// chooseTile returns the first of tiles, which shrink, that the rows fill more than half and that keeps
// three quarters of the card busy. The depth is never divided, so small tiles are what fills a card.
func chooseTile(tiles []tile, rows int, widths []int, processors int) tile {
	for _, t := range tiles {
		if 2*rows > t.rows && 4*divideUp(rows, t.rows)*t.colTiles(widths) >= 3*processors {
			return t
		}
	}
	return tiles[len(tiles)-1]
}

func (b *backend) matmul(prefix string, tiles []tile, widths []int, w kernels.Matrix, params C.LinearParams) {
	rows := int(params.x.rows)
	t := chooseTile(tiles, rows, widths, b.device.Processors)
	params.row_tiles = C.int(divideUp(rows, t.rows))
	params.col_tiles = C.int(t.colTiles(widths))
	grid := blocks(int(params.row_tiles * params.col_tiles))
	if w.Format != kernels.Plain {
		launch(b, "packed_"+prefix+t.name, grid, C.PackedLinearParams{linear: params, weight: packedMatrix("a matmul's weight", w)})
		return
	}
	params.weight = matrix("a matmul's weight", w)
	launch(b, prefix+t.name, grid, params)
}

// site is a fused matmul as one forest uses it.
type site struct {
	plan   *plan // nil if no adapter takes part
	index  int
	inputs int
	widths []int
}

func (b *backend) siteOf(l kernels.Linear, rows int, p kernels.Plan) site {
	plain := site{inputs: l.Weight.Cols, widths: []int{l.Weight.Rows}}
	if l.Site.Parts() == 0 {
		return plain
	}
	s := site{plan: b.planOf(p), index: l.Site.Index, inputs: l.Weight.Cols, widths: l.Site.Widths[:l.Site.Parts()]}
	outputs := 0
	for _, width := range s.widths {
		require(width%kernels.Align == 0, "a site has a part of width %d", width)
		outputs += width
	}
	require(outputs == l.Weight.Rows, "a site of %d outputs has a matrix of %d", outputs, l.Weight.Rows)
	require(rows == len(s.plan.rows), "a matmul of %d rows has a forest of %d", rows, len(s.plan.rows))
	require(max(s.inputs, outputs) <= s.plan.limits.Width, "a %d×%d matrix is beyond the plan's width, %d",
		outputs, s.inputs, s.plan.limits.Width)
	require(s.index >= 0 && s.index < s.plan.sites, "site %d is not among an adapter's %d", s.index, s.plan.sites)
	if s.plan.rank == 0 {
		return plain
	}
	return s
}

func (s site) params() C.Site {
	params := C.Site{index: C.int(s.index), inputs: C.int(s.inputs)}
	for i, width := range s.widths {
		params.widths[i] = C.int(width)
	}
	if s.plan != nil {
		params.rows = s.plan.rowsAt
		params.adapters = s.plan.adaptersAt
		params.rank = C.int(s.plan.rank)
	}
	return params
}

// projection checks u or du.
func (s site) projection(name string, t kernels.Tensor) C.BF16Tensor {
	return activation(name, t, len(s.plan.rows), len(s.widths)*s.plan.rank)
}

// project sets u from x, or du from dy. depth is the length of the longest sum.
func (b *backend) project(s site, params C.ProjectParams, depth int) {
	t := smallTile()
	rows := len(s.plan.rows)
	grid := blocks(divideUp(rows, t.rows) * len(s.widths) * divideUp(s.plan.rank, t.cols))
	chunks := divideUp(depth, C.kProjectChunk)
	if rows > splitRows || chunks < splitChunks {
		launch(b, "lora_project", grid, params)
		return
	}
	grid[1] = chunks
	params.chunks = C.int(chunks)
	params.partials = C.uint64_t(s.plan.scratch.Addr)
	launch(b, "lora_project", grid, params)
	launch(b, "lora_fold", blocks(divideUp(rows*int(params.u.cols), C.kThreads)), params)
}

func (b *backend) Linear(dst, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	s := b.siteOf(l, x.Rows, p)
	params := C.LinearParams{
		x:    activation("Linear's x", x, x.Rows, l.Weight.Cols),
		site: s.params(),
	}
	if dst.DType == kernels.F32 {
		params.wide_dst = raggedF32("Linear's dst", dst, x.Rows, l.Weight.Rows)
	} else {
		params.dst = activation("Linear's dst", dst, x.Rows, l.Weight.Rows)
	}
	if !l.Bias.Absent() {
		params.bias = weightRow("Linear's bias", l.Bias, l.Weight.Rows)
	}
	if s.plan != nil {
		params.u = s.projection("Linear's u", u)
		b.project(s, C.ProjectParams{u: params.u, x: params.x, site: params.site}, s.inputs)
	}
	b.matmul("linear_", forwardTiles(), s.widths, l.Weight, params)
}

func (b *backend) LinearBackward(dx, grad, du, dy, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	s := b.siteOf(l, dy.Rows, p)
	params := C.LinearParams{
		x:    raggedBF16("LinearBackward's dy", dy, dy.Rows, l.Weight.Rows),
		site: s.params(),
	}
	if !dx.Absent() {
		params.dst = activation("LinearBackward's dx", dx, dy.Rows, l.Weight.Cols)
	}
	if s.plan != nil {
		require(s.plan.oneAdapter, "LinearBackward needs one adapter, which every segment has")
		params.u = s.projection("LinearBackward's du", du)
		b.adapterBackward(s, C.GradientParams{
			grad: flat("LinearBackward's grad", grad, kernels.F32, s.plan.weights),
			du:   params.u,
			dy:   params.x,
			u:    s.projection("LinearBackward's u", u),
			x:    activation("LinearBackward's x", x, dy.Rows, l.Weight.Cols),
			site: params.site,
		})
	}
	if !dx.Absent() {
		b.matmul("linear_backward_", backwardTiles(l.Weight.Format), []int{s.inputs}, l.Weight, params)
	}
}

// adapterBackward sets du and adds to the gradients of A and B.
func (b *backend) adapterBackward(s site, params C.GradientParams) {
	widest := slices.Max(s.widths)
	b.project(s, C.ProjectParams{u: params.du, x: params.dy, site: params.site, backward: 1}, widest)
	t := smallTile()
	grid := driver.Grid{divideUp(max(s.inputs, widest), t.cols), divideUp(s.plan.rank, t.rows), 2 * len(s.widths)}
	launch(b, "lora_gradients", grid, params)
}
