package engine

import (
	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// tape keeps the sampler's activations under one snapshot, for the update that follows.
//
// It lies at the end of the workspace, and everything else is laid out from the start. It never makes
// anything wait: when pages or a pass need its memory it gives up layers, and at last dies. A nil tape
// is a dead one. Since recomputing gives the same bits, none of that changes a result.
type tape struct {
	engine   *Engine
	snapshot *lora.Snapshot // only compared, so it needs no reference
	size     transformer.Pass
	rows     map[edge]int32 // a trie of the recorded tokens; nil once the tape is dead

	demand   tapeDemand // so far
	expected tapeDemand // of the next step, from those that updates wanted
}

// edge is a token after the row parent, or at the start of a sequence if that is kernels.None.
type edge struct{ parent, token int32 }

// tapeDemand is what a step asked of its tape, whether or not it got it.
type tapeDemand struct {
	rows       int
	otherBytes int // at the start of the workspace
}

func newTape(e *Engine, s *lora.Snapshot) *tape {
	t := &tape{engine: e, snapshot: s, rows: map[edge]int32{}}
	t.size = transformer.Pass{DType: e.memory.Device.DType, Rows: e.memory.StepTokens, Rank: s.View().Rank, KeptLayers: e.config.Layers}
	if e.tape != nil {
		t.expected = e.tape.expected
	}
	if t.start() < max(t.expected.otherBytes, e.workspace.Size/2) {
		t.size.Rows = t.likelyRows()
	}
	t.shedLayers(t.expected.otherBytes)
	return t
}

// likelyRows sizes a tape for which memory is short. StepTokens may be far above a real step, and fewer
// rows leave room for more layers.
func (t *tape) likelyRows() int {
	if t.expected.rows > 0 {
		return min(t.size.Rows, t.expected.rows)
	}
	essentials := t.size
	essentials.KeptLayers = 0
	for essentials.Rows > 1 && tapeBytes(t.engine.config, essentials) > t.engine.workspace.Size/2 {
		essentials.Rows /= 2
	}
	return essentials.Rows
}

func tapeBytes(config model.Config, size transformer.Pass) int {
	var arena kernels.Arena
	transformer.NewTape(&arena, config, size)
	return arena.Used()
}

func (t *tape) bytes() int { return tapeBytes(t.engine.config, t.size) }

// start returns the tape's offset in the workspace, which is negative if it does not fit.
func (t *tape) start() int {
	return t.engine.workspace.Size/kernels.BufferAlign*kernels.BufferAlign - t.bytes()
}

func (t *tape) view() *transformer.Tape {
	return transformer.NewTape(kernels.NewArena(t.engine.workspace.Slice(t.start(), t.bytes())), t.engine.config, t.size)
}

func (t *tape) alive() bool { return t != nil && t.rows != nil }

// giveWay frees the first bytes of the workspace.
func (t *tape) giveWay(bytes int) {
	if !t.alive() || bytes <= t.demand.otherBytes {
		return
	}
	t.demand.otherBytes = bytes
	if t.shedLayers(bytes); t.start() < bytes {
		t.rows = nil
	}
}

func (t *tape) shedLayers(bytes int) {
	for t.size.KeptLayers > 0 && t.start() < bytes {
		t.size.KeptLayers--
	}
}

// accepts reports whether a batch of the given rank can record. One that mixes in a larger adapter has
// another layout, and leaves holes that end the tape.
func (t *tape) accepts(rank int) bool {
	if t.alive() && rank != t.size.Rank {
		t.rows = nil
	}
	return t.alive()
}

// markUsed notes that an update wanted the tape, so that the next is sized for a step like this one.
func (t *tape) markUsed() {
	t.expected.otherBytes = t.demand.otherBytes
	// The rows keep a margin, and grow in leaps, since a new size needs new graphs.
	if 8*t.expected.rows < 9*t.demand.rows {
		t.expected.rows = t.demand.rows * 3 / 2
	}
}

// find returns the places of a micro-batch's rows, or nil unless all are on the tape.
func (t *tape) find(batch *microBatch) []int32 {
	places := make([]int32, 0, batch.rows)
	for _, r := range batch.runs {
		row := int32(kernels.None)
		if r.parentRow != kernels.None {
			row = places[r.parentRow]
		}
		for _, token := range r.tokens {
			var found bool
			if row, found = t.rows[edge{row, token}]; !found {
				return nil
			}
			places = append(places, row)
		}
	}
	return places
}

// trail is a branch's place on its tape, if it has one: the row of its last cached token.
type trail struct {
	tape *tape
	row  int32
}

// follow returns the trail of as many of the tokens as are on the tape, and their number. Where nothing
// is recorded, all count.
func (t *tape) follow(tokens []int32) (trail, int) {
	at := trail{tape: t, row: kernels.None}
	if !t.alive() {
		return at, len(tokens)
	}
	for i, token := range tokens {
		row, found := t.rows[edge{at.row, token}]
		if !found {
			return at, i
		}
		at.row = row
	}
	return at, len(tokens)
}

// record moves on by a token that the next batch computes, and returns where that batch must put its
// row: a new place, or kernels.None if it needs or gets none.
func (at *trail) record(token int32) int32 {
	t := at.tape
	if t == nil {
		return kernels.None
	}
	step := edge{at.row, token}
	if row, found := t.rows[step]; found {
		at.row = row
		return kernels.None
	}
	t.demand.rows++
	if len(t.rows) == t.size.Rows {
		t.rows = nil
	}
	if !t.alive() {
		return kernels.None
	}
	at.row = int32(len(t.rows))
	t.rows[step] = at.row
	return at.row
}
