package kernels

import "slices"

const (
	// PageSize is the number of positions in a K/V page, and in an attention key tile.
	PageSize = 64
	// SpanSize is the number of positions after which attention's softmax state restarts.
	SpanSize = 512
)

// PagesFor returns the number of pages that hold so many positions.
func PagesFor(positions int) int { return (positions + PageSize - 1) / PageSize }

// None marks a segment without a parent or without an adapter.
const None = -1

// Forest is one batch: its rows are the tokens of its segments, in order. Prefill is long segments,
// decode is one-token segments, and training is trees of segments that share their prefixes.
//
// Segments are in depth-first order, so that a subtree is one range of rows. A tree has one adapter.
// Any order of adapters is correct, but neighbours with the same adapter are faster.
type Forest struct {
	Segments []Segment
	Copies   []PageCopy
	Adapters []Adapter
}

// Segment is a run of tokens at consecutive positions of one sequence.
type Segment struct {
	// Parent is the segment that ends at Pos, or None. A root with Pos > 0 continues a sequence whose
	// keys and values are in its pages once RopeStore has run: from an earlier batch, or from this one.
	Parent  int
	Pos     int     // of the first token
	Adapter int     // an index into Forest.Adapters, or None
	Tokens  []int32 // at least one
	Pages   []int32 // Pages[i] holds positions from i*PageSize, up to the segment's last token
}

// PageCopy copies the keys and values in some slots of one page to the same slots of another. It
// gives a branch its own copy of an unfinished page. No copy reads a slot that another one writes.
type PageCopy struct {
	From, To     int32
	First, Count int32
}

// Rows returns the number of tokens in f.
func (f *Forest) Rows() int {
	rows := 0
	for _, s := range f.Segments {
		rows += len(s.Tokens)
	}
	return rows
}

// Rank returns the largest rank among f's adapters, or 0 if it has none.
func (f *Forest) Rank() int {
	rank := 0
	for _, a := range f.Adapters {
		rank = max(rank, a.Rank)
	}
	return rank
}

// Slot returns the index of a among f's adapters, adding it if it is new.
func (f *Forest) Slot(a Adapter) int {
	if slot := slices.Index(f.Adapters, a); slot >= 0 {
		return slot
	}
	f.Adapters = append(f.Adapters, a)
	return len(f.Adapters) - 1
}

// Heads is the shape of attention. A fused QKV row holds the query heads, the key heads and the
// value heads, in that order. Query head h reads K/V head h / (Query/KV).
type Heads struct {
	Query, KV int
	Dim       int // 64 or 128
}

// QueryWidth returns the width of a row of queries, and of attention's output.
func (h Heads) QueryWidth() int { return h.Query * h.Dim }

// KVWidth returns the width of a row of keys, or of values.
func (h Heads) KVWidth() int { return h.KV * h.Dim }

// QKVWidth returns the width of a fused QKV row.
func (h Heads) QKVWidth() int { return h.QueryWidth() + 2*h.KVWidth() }

// PageWidth returns the number of elements in one layer's page.
func (h Heads) PageWidth() int { return 2 * PageSize * h.KVWidth() }

// Limits bounds the forests that a Plan can hold, and the model that they run on.
type Limits struct {
	Heads    Heads
	Mixture  Mixture
	Width    int // the widest input or output of a matmul that has a Site
	Context  int // positions in a sequence
	Rows     int
	Segments int
	Copies   int
	Adapters int
	Rank     int

	ForwardOnly bool // no backward op will use the plan
}

// Plan is a forest compiled for one back end: index arrays and scratch memory at fixed addresses.
type Plan interface {
	// Load replaces the plan's forest, after the ops that are already enqueued. It keeps no
	// reference to f, and panics if f is beyond the plan's limits.
	Load(f *Forest) Shape
	// Free releases the plan's memory.
	Free()
}

// Shape stands for everything in a loaded forest that decides which kernels run, and on which grids.
// A Graph stays valid for later forests in the same Plan that have an equal Shape, an equal number
// of rows and an equal Rank. Only the back end knows what the values mean.
type Shape [6]int
