package cuda

// #include "params.h"
import "C"

import (
	"unsafe"

	"lockstep/kernels"
)

// sectionAlign is the granularity of the arrays in a plan's memory.
const sectionAlign = 256

type plan struct {
	backend *backend
	limits  kernels.Limits
	memory  kernels.Buffer
	index   kernels.Buffer // the records' arrays
	groups  kernels.Buffer // what Route leaves for the experts' matmuls
	scratch kernels.Buffer // what one kernel of an op leaves for the next
	host    []byte         // index, as it is put together for its upload

	records
	addresses
}

// addresses says where the records' arrays are on the device. Each but the last array has a length that
// follows from the limits, the rows and the Shape, so these do too, and one copy uploads them all.
type addresses struct {
	adaptersAt, rowsAt, copiesAt, prefillAt, decodeAt, sharedAt, firstTilesAt, rowTilesAt, pageTableAt C.uint64_t
}

func indexBytes(l kernels.Limits) int {
	group := l.Heads.Query / l.Heads.KV
	total := 0
	for _, size := range []int{
		C.sizeof_Adapter * l.Adapters,
		C.sizeof_Row * l.Rows,
		C.sizeof_PageCopy * powerOfTwo(l.Copies),
		C.sizeof_QueryTile * (l.Rows*group/C.kPrefillSlots + l.Segments),
		C.sizeof_QueryTile * max(l.Segments, spanCapacity(l)),
		C.sizeof_QueryTile * (spanCapacity(l) / 2),
		C.sizeof_int * l.Rows,
		C.sizeof_RowTile * (l.Rows/C.kRowTileSize + l.Segments),
		C.sizeof_int * l.Segments * divideUp(l.Context, kernels.PageSize),
	} {
		total += kernels.RoundUp(size, sectionAlign)
	}
	return total
}

func scratchBytes(l kernels.Limits) int {
	spans := spanCapacity(l) * l.Heads.Query * (l.Heads.Dim + C.kSpanStatistics)
	chunks := min(l.Rows, splitRows) * kernels.MaxParts * l.Rank * divideUp(l.Width, C.kProjectChunk)
	deltas := l.Rows * l.Heads.Query
	return max(spans, chunks, deltas) * kernels.F32.Size()
}

func (b *backend) PlanBytes(l kernels.Limits) int {
	h := l.Heads
	require((h.Dim == 64 || h.Dim == 128) && h.KV > 0 && h.Query > 0 && h.Query%h.KV == 0, "a plan for heads %+v", h)
	return indexBytes(l) + groupingBytes(l) + scratchBytes(l)
}

func (b *backend) NewPlan(l kernels.Limits) (kernels.Plan, error) {
	memory, err := b.Alloc(b.PlanBytes(l))
	if err != nil {
		return nil, err
	}
	return &plan{
		backend: b,
		limits:  l,
		memory:  memory,
		index:   memory.Slice(0, indexBytes(l)),
		groups:  memory.Slice(indexBytes(l), groupingBytes(l)),
		scratch: memory.Slice(indexBytes(l)+groupingBytes(l), scratchBytes(l)),
	}, nil
}

func (p *plan) Load(f *kernels.Forest) kernels.Shape {
	p.backend.requireNoCapture("Load")
	checkForest(f, p.limits)
	p.compile(f, p.limits)
	p.host = p.host[:0]
	p.adaptersAt = place(p, p.adapters)
	p.rowsAt = place(p, p.rows)
	p.copiesAt = place(p, p.copies)
	p.prefillAt = place(p, p.prefill)
	p.decodeAt = place(p, p.decode)
	p.sharedAt = place(p, p.shared)
	p.firstTilesAt = place(p, p.firstTiles)
	p.rowTilesAt = place(p, p.rowTiles)
	p.pageTableAt = place(p, p.pageTable)
	p.backend.Upload(p.index, p.host)
	return kernels.Shape{len(p.copies), len(p.prefill), len(p.decode), p.spanShare, len(p.rowTiles), len(p.shared)}
}

// place appends an array to the index and returns the address that it will have on the device.
func place[Record any](p *plan, array []Record) C.uint64_t {
	address := p.index.Addr + uintptr(len(p.host))
	size := len(array) * int(unsafe.Sizeof(array[0]))
	p.host = append(p.host, unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(array))), size)...)
	p.host = append(p.host, make([]byte, kernels.RoundUp(size, sectionAlign)-size)...)
	return C.uint64_t(address)
}

func (p *plan) Free() {
	p.backend.Free(p.memory)
	p.memory = kernels.Buffer{}
}

func (b *backend) planOf(p kernels.Plan) *plan {
	own, ok := p.(*plan)
	require(ok && own.backend == b && own.memory.Addr != 0, "the plan is missing, freed or of another device")
	return own
}

func (p *plan) heads() C.Heads {
	h := p.limits.Heads
	return C.Heads{query: C.int(h.Query), kv: C.int(h.KV), dim: C.int(h.Dim)}
}

// qkv checks a tensor of fused QKV rows.
func (p *plan) qkv(name string, t kernels.Tensor) C.BF16Tensor {
	return activation(name, t, len(p.rows), p.limits.Heads.QKVWidth())
}

// pool checks one layer's pages.
func (p *plan) pool(pages kernels.Tensor) C.BF16Tensor {
	require(p.lastPage < pages.Rows, "the forest uses page %d of %d", p.lastPage, pages.Rows)
	return activation("pages", pages, pages.Rows, p.limits.Heads.PageWidth())
}
