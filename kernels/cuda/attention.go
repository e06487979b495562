package cuda

// #include "params.h"
import "C"

import (
	"math"

	"lockstep/internal/cuda/driver"
	"lockstep/kernels"
)

// sharedBlocks is attention_shared's grid for each multiprocessor: as many blocks as fit on any.
const sharedBlocks = 4

// pairBytes is the size of two tiles of one head, such as keys and values.
func pairBytes(rows, dim int) int { return 2 * rows * dim * kernels.BF16.Size() }

func forwardShared(slots, dim int) int {
	return C.kAttentionStages*pairBytes(kernels.PageSize, dim) + slots*dim*kernels.BF16.Size()
}

func prefillShared(dim int) int { return forwardShared(C.kPrefillSlots, dim) }

func decodeShared(dim int) int { return forwardShared(C.kDecodeSlots, dim) }

func queriesShared(dim int) int { return C.kAttentionStages * pairBytes(C.kRowTileSize, dim) }

func keysShared(dim int) int {
	lseAndDelta := 2 * C.kQueryStep * kernels.F32.Size()
	return pairBytes(C.kRowTileSize, dim) + C.kAttentionStages*(pairBytes(C.kQueryStep, dim)+lseAndDelta)
}

func scoreScale(h kernels.Heads) C.float { return C.float(1 / math.Sqrt(float64(h.Dim))) }

func windowOf(f kernels.Focus) C.int {
	require(f.Window >= 0, "a window of %d positions", f.Window)
	if f.Window == 0 {
		return C.kNoWindow
	}
	return C.int(min(f.Window, C.kNoWindow))
}

func (b *backend) Attention(dst, lse, qkv, pages kernels.Tensor, focus kernels.Focus, loaded kernels.Plan) {
	p := b.planOf(loaded)
	h := p.limits.Heads
	params := C.AttentionParams{
		dst:         activation("Attention's dst", dst, len(p.rows), h.QueryWidth()),
		qkv:         p.qkv("Attention's qkv", qkv),
		pages:       p.pool(pages),
		partials:    C.uint64_t(p.scratch.Addr),
		tiles:       p.prefillAt,
		page_table:  p.pageTableAt,
		first_tiles: p.firstTilesAt,
		heads:       p.heads(),
		scale:       scoreScale(h),
		window:      windowOf(focus),
	}
	if !lse.Absent() {
		params.lse = dense("Attention's lse", lse, kernels.F32, len(p.rows), h.Query)
	}
	if !focus.Sinks.Absent() {
		params.sinks = dense("Attention's sinks", focus.Sinks, kernels.F32, 1, h.Query)
	}
	launch(b, forDim("attention_prefill", h.Dim), blocks(len(p.prefill)*h.KV), params)

	// The rows of a cohort see their common pages whole, which they need not through a window.
	if focus.Window == 0 {
		params.tiles, params.shared_tiles = p.sharedAt, C.int(len(p.shared))
		launch(b, forDim("attention_shared", h.Dim), blocks(min(len(p.shared)*h.KV, sharedBlocks*b.device.Processors)), params)
	}

	params.tiles = p.decodeAt
	if p.spanShare > 1 {
		params.folded = 1
	}
	grid := driver.Grid{len(p.decode) * h.KV, divideUp(h.Query/h.KV, C.kDecodeSlots), 1}
	launch(b, forDim("attention_decode", h.Dim), grid, params)
	if p.spanShare > 1 {
		launch(b, "attention_fold", rowGrid(len(p.decode), h.QueryWidth(), 2), params)
	}
}

func (b *backend) AttentionBackward(dqkv, ddst, dst, lse, qkv kernels.Tensor, focus kernels.Focus, loaded kernels.Plan) {
	p := b.planOf(loaded)
	h := p.limits.Heads
	require(p.fromStart, "AttentionBackward needs every root at position 0")
	params := C.AttentionBackwardParams{
		dqkv:       p.qkv("AttentionBackward's dqkv", dqkv),
		ddst:       activation("AttentionBackward's ddst", ddst, len(p.rows), h.QueryWidth()),
		dst:        activation("AttentionBackward's dst", dst, len(p.rows), h.QueryWidth()),
		qkv:        p.qkv("AttentionBackward's qkv", qkv),
		lse:        dense("AttentionBackward's lse", lse, kernels.F32, len(p.rows), h.Query),
		delta:      C.uint64_t(p.scratch.Addr),
		tiles:      p.rowTilesAt,
		tile_count: C.int(len(p.rowTiles)),
		heads:      p.heads(),
		scale:      scoreScale(h),
		window:     windowOf(focus),
	}
	launch(b, forDim("attention_queries", h.Dim), blocks(len(p.rowTiles)*h.Query), params)
	launch(b, forDim("attention_keys", h.Dim), blocks(len(p.rowTiles)*h.KV), params)
}
