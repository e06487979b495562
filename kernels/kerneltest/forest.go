package kerneltest

import (
	"slices"

	"lockstep/kernels"
)

const none = kernels.None

// smallHeads fills the limits of plans that attention does not use.
var smallHeads = kernels.Heads{Query: 1, KV: 1, Dim: 64}

// branch outlines one segment of a tree that starts at position 0.
type branch struct{ parent, length int }

// pagePool hands out page numbers in random order.
type pagePool struct {
	size int
	free []int
}

// newPagePool has room for the given segment lengths, and some pages that stay unused.
func (r *rig) newPagePool(lengths ...int) *pagePool {
	size := 1
	for _, length := range lengths {
		size += length/kernels.PageSize + 2
	}
	return &pagePool{size: size, free: r.rng.Perm(size)}
}

// extend returns pages with enough new ones to hold the given number of positions.
func (p *pagePool) extend(pages []int32, positions int) []int32 {
	pages = slices.Clone(pages)
	for len(pages)*kernels.PageSize < positions {
		pages = append(pages, int32(p.free[0]))
		p.free = p.free[1:]
	}
	return pages
}

// pages returns poisoned memory for a pool.
func (r *rig) pages(pool *pagePool, h kernels.Heads) kernels.Tensor {
	return r.denseOutput(r.dtype, pool.size, h.PageWidth())
}

// newForest lays out branches, which are in depth-first order, without adapters.
func (r *rig) newForest(branches []branch) (*kernels.Forest, *pagePool) {
	var lengths []int
	for _, b := range branches {
		lengths = append(lengths, b.length)
	}
	pool := r.newPagePool(lengths...)
	f := &kernels.Forest{}
	for _, b := range branches {
		s := kernels.Segment{Parent: b.parent, Adapter: none, Tokens: make([]int32, b.length)}
		if b.parent != none {
			parent := f.Segments[b.parent]
			s.Pos = endOf(parent)
			s.Pages = parent.Pages[:s.Pos/kernels.PageSize]
		}
		s.Pages = pool.extend(s.Pages, endOf(s))
		f.Copies = append(f.Copies, inheritedSlots(f, s)...)
		f.Segments = append(f.Segments, s)
	}
	return f, pool
}

func endOf(s kernels.Segment) int { return s.Pos + len(s.Tokens) }

// inheritedSlots fills the start of s's first page, each slot from the ancestor that computes it.
func inheritedSlots(f *kernels.Forest, s kernels.Segment) []kernels.PageCopy {
	var copies []kernels.PageCopy
	page := s.Pos / kernels.PageSize
	start := page * kernels.PageSize
	for i := s.Parent; i != none && endOf(f.Segments[i]) > start; i = f.Segments[i].Parent {
		ancestor := f.Segments[i]
		first := max(ancestor.Pos, start)
		copies = append(copies, kernels.PageCopy{
			From:  ancestor.Pages[page],
			To:    s.Pages[page],
			First: int32(first - start),
			Count: int32(endOf(ancestor) - first),
		})
	}
	return copies
}

// roots outlines unrelated sequences.
func roots(lengths ...int) []branch {
	branches := make([]branch, len(lengths))
	for i, length := range lengths {
		branches[i] = branch{none, length}
	}
	return branches
}

// lineage holds, for each row, the row before it in its sequence, or none.
type lineage []int

func lineageOf(branches []branch) lineage {
	var l lineage
	lastRow := make([]int, len(branches))
	for i, b := range branches {
		previous := none
		if b.parent != none {
			previous = lastRow[b.parent]
		}
		for range b.length {
			l = append(l, previous)
			previous = len(l) - 1
		}
		lastRow[i] = previous
	}
	return l
}

// visible returns the rows that row attends to: itself and its ancestors.
func (l lineage) visible(row int) []int {
	var rows []int
	for ; row != none; row = l[row] {
		rows = append(rows, row)
	}
	return rows
}

func (l lineage) positions() []int {
	positions := make([]int, len(l))
	for row, previous := range l {
		if previous != none {
			positions[row] = positions[previous] + 1
		}
	}
	return positions
}

// limitsOf returns the tightest limits that hold the forests.
func limitsOf(h kernels.Heads, width int, forests ...*kernels.Forest) kernels.Limits {
	l := kernels.Limits{Heads: h, Width: max(width, h.QKVWidth())}
	for _, f := range forests {
		l.Rows = max(l.Rows, f.Rows())
		l.Segments = max(l.Segments, len(f.Segments))
		l.Copies = max(l.Copies, len(f.Copies))
		l.Adapters = max(l.Adapters, len(f.Adapters))
		l.Rank = max(l.Rank, f.Rank())
		for _, s := range f.Segments {
			l.Context = max(l.Context, endOf(s))
		}
	}
	return l
}

func (r *rig) newPlan(l kernels.Limits) kernels.Plan {
	plan, err := r.NewPlan(l)
	must(err)
	r.cleanups = append(r.cleanups, plan.Free)
	return plan
}

// load returns a new plan that holds f.
func (r *rig) load(f *kernels.Forest, h kernels.Heads, width int) kernels.Plan {
	plan := r.newPlan(limitsOf(h, width, f))
	plan.Load(f)
	return plan
}
