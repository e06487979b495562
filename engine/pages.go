package engine

import (
	"slices"

	"lockstep/kernels"
)

// pagePool hands out K/V pages. A table lists the pages of one sequence, and holds a reference to each.
//
// Slots are only ever appended to a page, so sequences can share even an unfinished one: each reads
// no further than its own length. The first to continue appends in place, and the others copy.
type pagePool struct {
	pages []pageState
	free  []int32
	used  int // one more than the highest page that was ever taken

	// The copies that the next batch must make, and the pages that they read, held until then.
	copies  []kernels.PageCopy
	sources []int32
}

type pageState struct {
	references int
	filled     int // slots
	// The page's pending copies are pagePool.copies[firstCopy:endCopy].
	firstCopy, endCopy int
}

func newPagePool(count int) *pagePool {
	p := &pagePool{pages: make([]pageState, count)}
	// The lowest pages go first, which leaves the rest of the workspace to the tape, or untouched.
	for page := count - 1; page >= 0; page-- {
		p.free = append(p.free, int32(page))
	}
	return p
}

// newPagesFor returns the most pages that a sequence takes to grow from shared positions to length.
func newPagesFor(shared, length int) int { return kernels.PagesFor(length) - shared/kernels.PageSize }

// share returns a new table for the first positions of table.
func (p *pagePool) share(table []int32, positions int) []int32 {
	shared := slices.Clone(table[:kernels.PagesFor(positions)])
	for _, page := range shared {
		p.pages[page].references++
	}
	return shared
}

func (p *pagePool) release(table []int32) {
	for _, page := range table {
		p.pages[page].references--
		if p.pages[page].references == 0 {
			p.free = append(p.free, page)
		}
	}
}

// canAppend reports whether extend has the pages to add one position to a table that holds pos.
func (p *pagePool) canAppend(table []int32, pos int) bool {
	return len(p.free) > 0 || p.appendsInPlace(table, pos)
}

func (p *pagePool) appendsInPlace(table []int32, pos int) bool {
	slot := pos % kernels.PageSize
	return slot > 0 && p.pages[table[len(table)-1]].filled == slot
}

// extend makes room for count more positions in a table that holds pos, and returns the table.
func (p *pagePool) extend(table []int32, pos, count int) []int32 {
	if slot := pos % kernels.PageSize; slot > 0 && !p.appendsInPlace(table, pos) {
		last := len(table) - 1
		p.sources = append(p.sources, table[last])
		table[last] = p.copyOf(table[last], int32(slot))
	}
	for len(table) < kernels.PagesFor(pos+count) {
		table = append(table, p.take())
	}
	for i := pos / kernels.PageSize; i < len(table); i++ {
		p.pages[table[i]].filled = min(kernels.PageSize, pos+count-i*kernels.PageSize)
	}
	return table
}

func (p *pagePool) take() int32 {
	page := p.free[len(p.free)-1]
	p.free = p.free[:len(p.free)-1]
	p.pages[page] = pageState{references: 1}
	p.used = max(p.used, int(page)+1)
	return page
}

// copyOf returns a new page that gets the first slots of source. A batch's copies run in no order,
// so slots that source itself still awaits are taken from where they come from.
func (p *pagePool) copyOf(source, slots int32) int32 {
	page := p.take()
	p.pages[page].firstCopy = len(p.copies)
	copied := int32(0)
	for _, pending := range p.copies[p.pages[source].firstCopy:p.pages[source].endCopy] {
		if count := min(pending.Count, slots-copied); count > 0 {
			p.copies = append(p.copies, kernels.PageCopy{From: pending.From, To: page, First: copied, Count: count})
			copied += count
		}
	}
	if copied < slots {
		p.copies = append(p.copies, kernels.PageCopy{From: source, To: page, First: copied, Count: slots - copied})
	}
	p.pages[page].endCopy = len(p.copies)
	return page
}

// hasRoomForCopies reports whether one more extend stays within a batch's limit on copies.
func (p *pagePool) hasRoomForCopies() bool { return len(p.copies)+kernels.PageSize <= maxBatchCopies }

// takeCopies returns the pending copies, for a batch that runs before the pool is used again.
func (p *pagePool) takeCopies() []kernels.PageCopy {
	copies := p.copies
	for _, c := range copies {
		p.pages[c.To].firstCopy, p.pages[c.To].endCopy = 0, 0
	}
	p.release(p.sources)
	p.copies, p.sources = nil, nil
	return copies
}

// commonPrefix returns the number of leading tokens that a and b share.
func commonPrefix(a, b []int32) int {
	n := 0
	for n < len(a) && n < len(b) && a[n] == b[n] {
		n++
	}
	return n
}
