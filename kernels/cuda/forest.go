package cuda

// #include "params.h"
import "C"

import (
	"cmp"
	"math"
	"math/bits"
	"slices"

	"lockstep/kernels"
)

// maxSpanTiles bounds the scratch memory of decode's partial results. A batch with more spans than this
// fills the card without dividing its rows, and has no cohorts.
const maxSpanTiles = 2048

// records is a forest as the kernels read it. params.h describes each kind.
type records struct {
	adapters   []C.Adapter // padded to the limit
	rows       []C.Row
	copies     []C.PageCopy  // padded to a power of two
	prefill    []C.QueryTile // of the longer segments
	decode     []C.QueryTile // of the one-token segments; padded to spanShare for each
	shared     []C.QueryTile // of the cohorts; none, or padded to half of decode
	firstTiles []int32       // each row's first in decode
	rowTiles   []C.RowTile
	pageTable  []int32
	finder     cohortFinder

	spanShare int // 1 if a decode tile is a whole row, and more if it is one span
	rank      int

	// For the ops' checks.
	oneAdapter, fromStart, routed     bool
	lastToken, lastPosition, lastPage int
	sites, weights                    int // that every adapter has
}

// powerOfTwo rounds n up to one, or keeps 0.
func powerOfTwo(n int) int {
	if n == 0 {
		return 0
	}
	return 1 << bits.Len(uint(n-1))
}

func spanCapacity(l kernels.Limits) int {
	return min(maxSpanTiles, l.Segments*powerOfTwo(divideUp(l.Context, kernels.SpanSize)))
}

// pad appends zero records up to the given length.
func pad[Record any](array []Record, length int) []Record {
	return append(array, make([]Record, length-len(array))...)
}

// compile replaces the records. It keeps their memory, since decode loads a forest for every token.
func (r *records) compile(f *kernels.Forest, l kernels.Limits) {
	*r = records{
		adapters: r.adapters[:0], rows: r.rows[:0], copies: r.copies[:0], prefill: r.prefill[:0],
		decode: r.decode[:0], rowTiles: r.rowTiles[:0], pageTable: r.pageTable[:0],
		shared: r.shared[:0], firstTiles: r.firstTiles[:0], finder: r.finder,
		spanShare: spanShare(f, l), rank: f.Rank(),
		oneAdapter: len(f.Adapters) == 1, fromStart: true, lastToken: -1, lastPosition: -1, lastPage: -1,
	}
	r.addAdapters(f.Adapters, l.Adapters)
	r.addCopies(f.Copies)
	group := l.Heads.Query / l.Heads.KV
	decodeRows, spans := 0, 0
	for _, s := range f.Segments {
		whole := C.QueryTile{row: C.int(len(r.rows)), position: C.int(s.Pos), page_table: C.int(len(r.pageTable))}
		r.firstTiles = append(pad(r.firstTiles, len(r.rows)), int32(len(r.decode)))
		if len(s.Tokens) == 1 {
			r.addDecode(whole, group)
			spans = max(spans, s.Pos/kernels.SpanSize+1)
			decodeRows++
		} else {
			r.addPrefill(whole, group, len(s.Tokens))
		}
		r.addRows(s)
	}
	r.decode = pad(r.decode, decodeRows*r.spanShare)
	r.firstTiles = pad(r.firstTiles, len(r.rows))
	if tilePerSpan := r.spanShare > 1 || spans == 1; tilePerSpan && len(r.decode) <= spanCapacity(l) {
		r.addCohorts(f.Segments, group, spans)
	}
	// Long tiles start first, so that the card is not left waiting for one at the end.
	slices.SortStableFunc(r.prefill, func(a, b C.QueryTile) int { return cmp.Compare(b.end_page, a.end_page) })
	r.markRuns()
	r.addRowTiles(f.Segments)
}

// spanShare returns the mean number of spans of a one-token segment, rounded up to a power of two so
// that few graphs serve all lengths, or 1 if their partial results would not fit.
func spanShare(f *kernels.Forest, l kernels.Limits) int {
	rows, spans := 0, 0
	for _, s := range f.Segments {
		if len(s.Tokens) == 1 {
			rows++
			spans += s.Pos/kernels.SpanSize + 1
		}
	}
	if rows == 0 {
		return 1
	}
	share := powerOfTwo(divideUp(spans, rows))
	if rows*share > spanCapacity(l) {
		return 1
	}
	return share
}

func (r *records) addAdapters(adapters []kernels.Adapter, limit int) {
	r.sites, r.weights = math.MaxInt, math.MaxInt
	for _, a := range adapters {
		r.sites = min(r.sites, a.Offsets.Rows)
		r.weights = min(r.weights, a.Weights.Cols)
		r.adapters = append(r.adapters, C.Adapter{
			weights: flat("an adapter's weights", a.Weights, kernels.BF16, a.Weights.Cols),
			offsets: dense("an adapter's offsets", a.Offsets, kernels.I32, a.Offsets.Rows, kernels.MaxParts),
			rank:    C.int(a.Rank),
			scale:   C.float(a.Scale),
		})
	}
	r.adapters = pad(r.adapters, limit)
}

func (r *records) addCopies(copies []kernels.PageCopy) {
	for _, c := range copies {
		r.copies = append(r.copies, C.PageCopy{from: C.int(c.From), to: C.int(c.To), first: C.int(c.First), count: C.int(c.Count)})
		r.lastPage = max(r.lastPage, int(c.From), int(c.To))
	}
	r.copies = pad(r.copies, powerOfTwo(len(copies)))
}

func (r *records) addDecode(tile C.QueryTile, group int) {
	pages := tile.position/kernels.PageSize + 1
	step := pages
	if r.spanShare > 1 {
		step = spanPages
	}
	tile.end_slot = C.int(group)
	for ; tile.first_page < pages; tile.first_page += step {
		tile.end_page = min(tile.first_page+step, pages)
		r.decode = append(r.decode, tile)
	}
}

func (r *records) addPrefill(tile C.QueryTile, group, tokens int) {
	slots := C.int(tokens * group)
	for ; tile.first_slot < slots; tile.first_slot += C.kPrefillSlots {
		tile.end_slot = min(tile.first_slot+C.kPrefillSlots, slots)
		lastPosition := tile.position + (tile.end_slot-1)/C.int(group)
		tile.end_page = lastPosition/kernels.PageSize + 1
		r.prefill = append(r.prefill, tile)
	}
}

func (r *records) addRows(s kernels.Segment) {
	for i, token := range s.Tokens {
		position := s.Pos + i
		r.rows = append(r.rows, C.Row{
			token:    C.int(token),
			position: C.int(position),
			page:     C.int(s.Pages[position/kernels.PageSize]),
			adapter:  C.int(s.Adapter),
		})
	}
	pages := usedPages(s)
	r.pageTable = append(r.pageTable, pages...)
	r.oneAdapter = r.oneAdapter && s.Adapter == 0
	r.fromStart = r.fromStart && (s.Parent != kernels.None || s.Pos == 0)
	r.lastToken = max(r.lastToken, int(slices.Max(s.Tokens)))
	r.lastPosition = max(r.lastPosition, s.Pos+len(s.Tokens)-1)
	r.lastPage = max(r.lastPage, int(slices.Max(pages)))
}

func usedPages(s kernels.Segment) []int32 {
	return s.Pages[:divideUp(s.Pos+len(s.Tokens), kernels.PageSize)]
}

// markRuns tells each row where its run of rows with one adapter ends.
func (r *records) markRuns() {
	end := len(r.rows)
	for i := end - 1; i >= 0; i-- {
		if r.rows[i].adapter != r.rows[end-1].adapter {
			end = i + 1
		}
		r.rows[i].run_end = C.int(end)
	}
}

func (r *records) addRowTiles(segments []kernels.Segment) {
	subtreeRows := make([]int, len(segments))
	for i, s := range slices.Backward(segments) {
		subtreeRows[i] += len(s.Tokens)
		if s.Parent != kernels.None {
			subtreeRows[s.Parent] += subtreeRows[i]
		}
	}
	lastTile := make([]int, len(segments))
	row := 0
	for i, s := range segments {
		lastTile[i] = -1
		if s.Parent != kernels.None {
			lastTile[i] = lastTile[s.Parent]
		}
		end := row + len(s.Tokens)
		for first := row; first < end; first += C.kRowTileSize {
			r.rowTiles = append(r.rowTiles, C.RowTile{
				first_row:   C.int(first),
				end_row:     C.int(min(first+C.kRowTileSize, end)),
				position:    C.int(s.Pos + first - row),
				subtree_end: C.int(row + subtreeRows[i]),
				previous:    C.int(lastTile[i]),
			})
			lastTile[i] = len(r.rowTiles) - 1
		}
		row = end
	}
	r.linkRowTiles()
	r.rankRowTiles()
}

// linkRowTiles lets a walk through a window skip a tile's whole subtree.
func (r *records) linkRowTiles() {
	for i, tile := range r.rowTiles {
		after, _ := slices.BinarySearchFunc(r.rowTiles, tile.subtree_end, func(t C.RowTile, row C.int) int {
			return cmp.Compare(t.first_row, row)
		})
		r.rowTiles[i].after_subtree = C.int(after)
	}
}

// rankRowTiles lets the tiles of a shared prompt, which walk all its completions, start first.
func (r *records) rankRowTiles() {
	order := make([]int, len(r.rowTiles))
	for i := range order {
		order[i] = i
	}
	work := func(i int) C.int { return r.rowTiles[i].subtree_end - r.rowTiles[i].first_row }
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(work(b), work(a)) })
	for i, tile := range order {
		r.rowTiles[i].by_work = C.int(tile)
	}
}
