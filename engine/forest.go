package engine

import (
	"cmp"
	"iter"
	"slices"

	"lockstep/kernels"
)

// capacity counts what a micro-batch holds.
type capacity struct{ rows, targets, pages int }

// capacityFor returns the most that a micro-batch of so many rows may hold. Each branch adds a page
// and a target beyond its rows' share.
func capacityFor(rows int) capacity {
	branches := min(maxBatchSequences, rows/16+1)
	return capacity{rows: rows, targets: rows + branches, pages: kernels.PagesFor(rows) + branches}
}

// target is a token whose logprob is wanted, with the row that predicts it.
type target struct {
	row  int32
	pick kernels.Pick
}

// microBatch is a trie of whole sequences. They are added in sorted order, so each shares a prefix
// with the one before it and adds one run of rows, which leaves the rows in depth-first order.
type microBatch struct {
	pool    *pagePool
	runs    []run
	rows    int
	targets map[target]int // to an index in order of rows, once the batch is complete
	members []member

	mostPicks int  // that its buffers may hold at once
	crowded   bool // a member has several targets on one row
	top       int  // picks that each target stands for, in a call of Top

	// The sequence that was added last.
	path      []int32
	pathRows  []int32
	pathPages []int32
}

// run is the part of a sequence that no earlier one has.
type run struct {
	tokens    []int32
	pos       int
	parentRow int // or kernels.None
	pages     []int32
}

// member is one datum in a micro-batch.
type member struct {
	index   int
	targets []target
}

// pack divides the data that have targets into micro-batches of about batchRows rows, and at most maxRows.
func pack(data []Datum, batchRows, maxRows int) iter.Seq[*microBatch] {
	var sorted []sequence
	for i, d := range data {
		if inputs := d.inputs(); len(inputs) > 0 {
			sorted = append(sorted, sequence{index: i, inputs: inputs})
		}
	}
	slices.SortStableFunc(sorted, func(a, b sequence) int { return slices.Compare(a.inputs, b.inputs) })
	for i := 1; i < len(sorted); i++ {
		sorted[i].shared = commonPrefix(sorted[i-1].inputs, sorted[i].inputs)
	}

	limit := capacityFor(maxRows)
	return func(yield func(*microBatch) bool) {
		for rest := sorted; len(rest) > 0; {
			b := newMicroBatch(limit)
			for _, s := range rest[:bestCut(rest, batchRows)] {
				if len(b.members) > 0 && !b.accepts(data[s.index], limit) {
					break
				}
				b.add(s.index, data[s.index])
			}
			rest = rest[len(b.members):]
			if !yield(b) {
				return
			}
		}
	}
}

// sequence is a datum's place in the sorted order.
type sequence struct {
	index  int
	inputs []int32
	shared int // tokens that the one before has too
}

// bestCut returns how many of the sequences the next micro-batch should take. The one after it must
// repeat the prefix that the cut divides, so among batches that are at least half full, it takes the one
// with the least of that per row. A batch grows past batchRows while that would be over a quarter.
func bestCut(sequences []sequence, batchRows int) int {
	rows := len(sequences[0].inputs)
	best, bestRows := 0, 0
	for cut := 1; cut < len(sequences); cut++ {
		s := sequences[cut]
		added := len(s.inputs) - s.shared
		if added == 0 {
			continue
		}
		if 2*bestRows < batchRows || s.shared*bestRows <= sequences[best].shared*rows {
			best, bestRows = cut, rows
		}
		if rows += added; rows > max(batchRows, 4*s.shared) {
			return best
		}
	}
	return len(sequences)
}

func newMicroBatch(limit capacity) *microBatch {
	return &microBatch{pool: newPagePool(limit.pages), targets: map[target]int{}, mostPicks: limit.targets}
}

func (b *microBatch) accepts(d Datum, limit capacity) bool {
	inputs := d.inputs()
	shared := commonPrefix(b.path, inputs)
	rows := b.rows + len(inputs) - shared
	targets := len(b.targets)
	for t := range d.targets() {
		if t.Position < shared {
			if _, known := b.targets[b.place(d, t)]; known {
				continue
			}
		}
		targets++
	}
	return rows <= limit.rows && targets <= limit.targets && len(b.runs) < maxBatchSequences &&
		newPagesFor(shared, len(inputs)) <= len(b.pool.free) && b.pool.hasRoomForCopies()
}

func (b *microBatch) add(index int, d Datum) {
	inputs := d.inputs()
	if shared := commonPrefix(b.path, inputs); shared < len(inputs) {
		b.addRun(inputs, shared)
	}
	m := member{index: index}
	for t := range d.targets() {
		placed := b.place(d, t)
		b.targets[placed] = 0
		m.targets = append(m.targets, placed)
	}
	b.crowded = b.crowded || d.crowding() > 1
	b.members = append(b.members, m)
}

func (b *microBatch) addRun(inputs []int32, shared int) {
	r := run{tokens: inputs[shared:], pos: shared, parentRow: kernels.None}
	if shared > 0 {
		r.parentRow = int(b.pathRows[shared-1])
	}
	r.pages = b.pool.extend(b.pool.share(b.pathPages, shared), shared, len(r.tokens))
	b.runs = append(b.runs, r)

	b.path, b.pathPages, b.pathRows = inputs, r.pages, b.pathRows[:shared]
	for range r.tokens {
		b.pathRows = append(b.pathRows, int32(b.rows))
		b.rows++
	}
}

// place needs the tokens up to t's position to be on the current path.
func (b *microBatch) place(d Datum, t Target) target {
	pick := kernels.Pick{Token: t.Token, Temperature: cmp.Or(d.Temperature, 1)}
	return target{row: b.pathRows[t.Position], pick: pick}
}

// size returns what the buffers must hold. Only a crowded datum or Top can have more picks than that, and
// those reach the device a chunk at a time.
func (b *microBatch) size() capacity {
	picks := min(len(b.targets)*max(b.top, 1), b.mostPicks)
	return capacity{rows: b.rows, targets: picks, pages: len(b.pool.pages) - len(b.pool.free)}
}

// segments cuts the runs wherever another branches off.
func (b *microBatch) segments(adapter int) []kernels.Segment {
	endingAt := map[int]int{kernels.None: kernels.None} // a row with branches, to the segment that it ends
	for _, r := range b.runs {
		endingAt[r.parentRow] = kernels.None
	}
	var segments []kernels.Segment
	row := 0
	for _, r := range b.runs {
		parent, first := endingAt[r.parentRow], 0
		for end := 1; end <= len(r.tokens); end, row = end+1, row+1 {
			if _, branches := endingAt[row]; !branches && end < len(r.tokens) {
				continue
			}
			segments = append(segments, kernels.Segment{
				Parent:  parent,
				Pos:     r.pos + first,
				Adapter: adapter,
				Tokens:  r.tokens[first:end],
				Pages:   r.pages[:kernels.PagesFor(r.pos+end)],
			})
			parent, first = len(segments)-1, end
			endingAt[row] = parent
		}
	}
	return segments
}

// numberTargets orders the targets by row and temperature, and returns their rows and picks.
func (b *microBatch) numberTargets() (rows []int32, picks []kernels.Pick) {
	ordered := make([]target, 0, len(b.targets))
	for t := range b.targets {
		ordered = append(ordered, t)
	}
	slices.SortFunc(ordered, func(x, y target) int {
		return cmp.Or(cmp.Compare(x.row, y.row), cmp.Compare(x.pick.Temperature, y.pick.Temperature),
			cmp.Compare(x.pick.Token, y.pick.Token))
	})
	for i, t := range ordered {
		b.targets[t] = i
		rows = append(rows, t.row)
		picks = append(picks, t.pick)
	}
	return rows, picks
}
