package cpu

// #include "calls.h"
import "C"

import (
	"math"
	"slices"
	"unsafe"

	"lockstep/kernels"
)

// A plan keeps its forest in device memory, as the arrays that calls.h describes.
type plan struct {
	backend *backend
	limits  kernels.Limits
	memory  kernels.Buffer

	forest      *C.struct_forest // nil after Free
	rowTable    []C.struct_row_info
	blocks      []C.struct_query_block
	copies      []C.struct_page_copy
	adapterList []C.struct_adapter
	pages       []int32
	routing     *C.struct_routing

	// What the ops check their operands against.
	rows, rank            int
	adapters              []kernels.Adapter
	vocabulary, positions int // one more than the largest token and position
	pageCount             int
	complete              bool // every root is at position 0
	routed                bool // routing describes this forest
}

// planLayout holds the byte offset of each array in a plan's memory.
type planLayout struct {
	rows, blocks, copies, adapters, pages, routing, expertStarts, slots, ancestorGrads, size int
}

func maxBlocks(l kernels.Limits) int {
	return l.Segments + l.Rows*l.Heads.Query/l.Heads.KV/C.QUERY_BLOCK
}

// A row's ancestors are rows too, in the forests that have a backward.
func maxAncestors(l kernels.Limits) int {
	if l.ForwardOnly {
		return 0
	}
	return min(l.Context, l.Rows)
}

func layOutPlan(l kernels.Limits) planLayout {
	h := l.Heads
	require(h.KV > 0 && h.Query > 0 && h.Query%h.KV == 0, "query heads must be a multiple of K/V heads")
	require(h.Dim == 64 || h.Dim == C.MAX_HEAD_DIM, "heads must have 64 or 128 dimensions")
	require(min(l.Context, l.Rows, l.Segments, l.Copies, l.Adapters, l.Rank) >= 0, "a negative limit")
	require(max(l.Rows*max(h.Query, l.Mixture.Active), l.Segments*kernels.PagesFor(l.Context)) <= math.MaxInt32, "limits beyond 32-bit indices")
	m := l.Mixture
	require(m == kernels.Mixture{} || m.Active > 0 && m.Active <= min(m.Experts, kernels.MaxActive) && m.Experts <= kernels.MaxExperts,
		"a Mixture beyond the limits")
	var at planLayout
	reserve := func(bytes int) int {
		start := at.size
		at.size += kernels.RoundUp(bytes, 256)
		return start
	}
	reserve(C.sizeof_struct_forest)
	at.rows = reserve(l.Rows * C.sizeof_struct_row_info)
	at.blocks = reserve(maxBlocks(l) * C.sizeof_struct_query_block)
	at.copies = reserve(l.Copies * C.sizeof_struct_page_copy)
	at.adapters = reserve(l.Adapters * C.sizeof_struct_adapter)
	at.pages = reserve(l.Segments * kernels.PagesFor(l.Context) * kernels.I32.Size())
	at.routing = reserve(C.sizeof_struct_routing)
	at.expertStarts = reserve((m.Experts + 1) * kernels.I32.Size())
	at.slots = reserve(l.Rows * m.Active * C.sizeof_struct_slot)
	at.ancestorGrads = reserve((C.BACKWARD_CHUNKS - 1) * maxAncestors(l) * 2 * h.KVWidth() * kernels.F32.Size())
	return at
}

func (*backend) PlanBytes(l kernels.Limits) int { return layOutPlan(l).size }

func (b *backend) NewPlan(l kernels.Limits) (kernels.Plan, error) {
	at := layOutPlan(l)
	memory, err := b.Alloc(at.size)
	if err != nil {
		return nil, err
	}
	p := &plan{
		backend:     b,
		limits:      l,
		memory:      memory,
		forest:      &elements[C.struct_forest](memory.Addr, 1)[0],
		rowTable:    elements[C.struct_row_info](memory.Addr+uintptr(at.rows), l.Rows),
		blocks:      elements[C.struct_query_block](memory.Addr+uintptr(at.blocks), maxBlocks(l)),
		copies:      elements[C.struct_page_copy](memory.Addr+uintptr(at.copies), l.Copies),
		adapterList: elements[C.struct_adapter](memory.Addr+uintptr(at.adapters), l.Adapters),
		pages:       elements[int32](memory.Addr+uintptr(at.pages), l.Segments*kernels.PagesFor(l.Context)),
		routing:     &elements[C.struct_routing](memory.Addr+uintptr(at.routing), 1)[0],
	}
	*p.routing = C.struct_routing{
		experts: C.long(l.Mixture.Experts),
		starts:  unsafe.SliceData(elements[C.int32_t](memory.Addr+uintptr(at.expertStarts), 0)),
		slots:   unsafe.SliceData(elements[C.struct_slot](memory.Addr+uintptr(at.slots), 0)),
	}
	*p.forest = C.struct_forest{
		heads:          C.struct_heads{query: C.long(l.Heads.Query), kv: C.long(l.Heads.KV), dim: C.long(l.Heads.Dim)},
		rows:           unsafe.SliceData(p.rowTable),
		blocks:         unsafe.SliceData(p.blocks),
		copies:         unsafe.SliceData(p.copies),
		adapters:       unsafe.SliceData(p.adapterList),
		pages:          (*C.int32_t)(unsafe.SliceData(p.pages)),
		ancestor_grads: unsafe.SliceData(elements[C.float](memory.Addr+uintptr(at.ancestorGrads), 0)),
		max_ancestors:  C.long(maxAncestors(l)),
	}
	return p, nil
}

func (p *plan) Free() {
	if p.forest != nil {
		p.forest = nil
		p.backend.Free(p.memory)
	}
}

// planOf returns the plan behind an op's argument.
func (b *backend) planOf(p kernels.Plan) *plan {
	own, ok := p.(*plan)
	require(ok && own.backend == b && own.forest != nil, "the plan is absent, freed or another back end's")
	return own
}

// Load always returns the zero Shape, because a graph reads the plan afresh at each launch.
func (p *plan) Load(f *kernels.Forest) kernels.Shape {
	p.backend.requireEager("Load")
	require(p.forest != nil, "Load into a freed plan")
	checkForest(f, p.limits)
	p.rows, p.rank = f.Rows(), f.Rank()
	p.forest.row_count, p.forest.rank = C.long(p.rows), C.long(p.rank)
	p.vocabulary, p.positions, p.pageCount, p.complete = 0, 0, 0, true
	p.routed = false
	p.loadAdapters(f.Adapters)
	p.loadCopies(f.Copies)
	p.loadRows(f.Segments)
	p.linkRows()
	p.loadQueryBlocks(f.Segments)
	p.cutChunks()
	return kernels.Shape{}
}

func (p *plan) loadAdapters(adapters []kernels.Adapter) {
	p.adapters = append(p.adapters[:0], adapters...)
	for i, a := range adapters {
		p.adapterList[i] = C.struct_adapter{
			weights: floats("an adapter's weights", a.Weights, 1, a.Weights.Cols).addr,
			offsets: integers("an adapter's offsets", a.Offsets, a.Offsets.Rows, kernels.MaxParts).addr,
			rank:    C.long(a.Rank),
			scale:   C.float(a.Scale),
		}
	}
}

func (p *plan) loadCopies(copies []kernels.PageCopy) {
	p.forest.copy_count = C.long(len(copies))
	for i, c := range copies {
		p.copies[i] = C.struct_page_copy{
			from: C.int32_t(c.From), to: C.int32_t(c.To), first: C.int32_t(c.First), count: C.int32_t(c.Count),
		}
		p.pageCount = max(p.pageCount, int(c.From)+1, int(c.To)+1)
	}
}

func (p *plan) loadRows(segments []kernels.Segment) {
	lastRows := make([]int, len(segments))
	row, firstPage := 0, 0
	for i, s := range segments {
		previous := kernels.None
		if s.Parent != kernels.None {
			previous = lastRows[s.Parent]
		} else if s.Pos > 0 {
			p.complete = false
		}
		for j, token := range s.Tokens {
			p.rowTable[row] = C.struct_row_info{
				token:       C.int32_t(token),
				position:    C.int32_t(s.Pos + j),
				adapter:     C.int32_t(s.Adapter),
				adapter_end: C.int32_t(row + 1),
				pages:       C.int32_t(firstPage),
				previous:    C.int32_t(previous),
				subtree_end: C.int32_t(row + 1),
			}
			previous = row
			row++
		}
		lastRows[i] = previous
		end := s.Pos + len(s.Tokens)
		pages := s.Pages[:kernels.PagesFor(end)]
		firstPage += copy(p.pages[firstPage:], pages)
		p.vocabulary = max(p.vocabulary, int(slices.Max(s.Tokens))+1)
		p.pageCount = max(p.pageCount, int(slices.Max(pages))+1)
		p.positions = max(p.positions, end)
	}
}

// linkRows extends each row's subtree and adapter run over the rows after it.
func (p *plan) linkRows() {
	for i := p.rows - 1; i > 0; i-- {
		row := p.rowTable[i]
		if row.previous != kernels.None {
			parent := &p.rowTable[row.previous]
			parent.subtree_end = max(parent.subtree_end, row.subtree_end)
		}
		if before := &p.rowTable[i-1]; before.adapter == row.adapter {
			before.adapter_end = row.adapter_end
		}
	}
}

// loadQueryBlocks cuts each segment's queries into blocks, but joins the branches of a group in decode.
func (p *plan) loadQueryBlocks(segments []kernels.Segment) {
	group := p.limits.Heads.Query / p.limits.Heads.KV
	count, first := 0, 0
	for i, s := range segments {
		if i > 0 && decodeTogether(segments[i-1], s) && int(p.blocks[count-1].count)+group <= C.SHARED_BLOCK {
			p.blocks[count-1].count += C.int32_t(group)
			first += group
			continue
		}
		for end := first + len(s.Tokens)*group; first < end; count++ {
			size := min(C.QUERY_BLOCK, end-first)
			p.blocks[count] = C.struct_query_block{first: C.int32_t(first), count: C.int32_t(size)}
			first += size
		}
	}
	p.forest.block_count = C.long(count)
}

func decodeTogether(a, b kernels.Segment) bool {
	return len(a.Tokens) == 1 && len(b.Tokens) == 1 && a.Pages[0] == b.Pages[0]
}

// cutChunks divides the rows into ranges of about equal work for attention's backward.
func (p *plan) cutChunks() {
	const rowOverhead = 32 // in keys
	total := 0
	for _, row := range p.rowTable[:p.rows] {
		total += int(row.position) + rowOverhead
	}
	row, done := 0, 0
	for chunk := 1; chunk <= C.BACKWARD_CHUNKS; chunk++ {
		for ; done*C.BACKWARD_CHUNKS < total*chunk; row++ {
			done += int(p.rowTable[row].position) + rowOverhead
		}
		p.forest.chunk_starts[chunk] = C.long(row)
	}
}
