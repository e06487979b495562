package engine

import (
	"context"
	"slices"

	"lockstep/kernels"
	"lockstep/lora"
)

// group is one Sample call in progress.
type group struct {
	Request
	ctx         context.Context
	snapshot    *lora.Snapshot
	completions []Completion
	unfinished  int
	cached      int // tokens of the prompt that its first branch found computed; -1 before that
	done        chan error
}

// finish answers the caller. Branches that the group still has are dropped before the next step.
func (g *group) finish(err error) {
	g.unfinished = 0
	g.done <- err
}

// branch is the samples of one group that have drawn the same tokens so far. They share one row of
// each batch until their draws differ.
type branch struct {
	group    *group
	samples  []int
	tokens   []int32 // the prompt, then the drawn tokens
	logprobs []float32
	pages    []int32
	cached   int // positions in the pages: all but the last token, or none while waiting
	trail
}

// sampler schedules completions: it admits waiting ones as others end, and evicts the youngest when
// pages run out. An evicted branch is computed again later, to the same bits.
type sampler struct {
	engine  *Engine
	pool    *pagePool
	waiting []*branch
	running []*branch // oldest first
	kept    []*keptBranch
	cache   []cachedBranch // oldest first

	prefill     kernels.Forest // rows that wait for a full batch
	prefillRows []int32        // their places on the tape
	prefilled   int            // rows so far
	decoder     *decoder
}

func newSampler(e *Engine) *sampler {
	s := &sampler{engine: e, decoder: newDecoder(e)}
	s.resetPool()
	return s
}

// resetPool puts the free pages back in order, once none is in use.
func (s *sampler) resetPool() {
	s.pool = newPagePool(s.engine.memory.Pages + 1)
	s.pool.take() // sparePage
}

func (s *sampler) add(g *group) {
	g.completions = make([]Completion, g.Samples)
	g.unfinished = g.Samples
	samples := make([]int, g.Samples)
	for i := range samples {
		samples[i] = i
	}
	for some := range slices.Chunk(samples, s.engine.memory.Sequences) {
		s.waiting = append(s.waiting, &branch{group: g, samples: some, tokens: slices.Clip(g.Prompt)})
	}
}

func (s *sampler) busy() bool { return len(s.waiting)+len(s.running) > 0 }

// step draws one token for every running sample.
func (s *sampler) step() {
	s.drop(s.interruption)
	s.forget((*keptBranch).unwanted)
	s.admit()
	s.drop(s.interruption) // which may have cut a prefill short
	s.reservePages()
	if len(s.running) == 0 {
		return
	}
	drawn, err := s.decoder.decode(s.running, s.pool)
	if err != nil {
		s.drop(func(*group) error { return err })
		return
	}
	s.advance(drawn)
}

func (s *sampler) interruption(g *group) error { return s.engine.interrupted(g.ctx) }

func (s *sampler) close() {
	s.drop(func(*group) error { return ErrClosed })
	s.decoder.freeGraphs()
}

// yieldPages gives up every page, once nothing is running, for a pass that overwrites them.
func (s *sampler) yieldPages() {
	for s.freeIdlePages() {
	}
}

// drop fails the groups for which failure gives an error, and removes the branches of all that ended.
func (s *sampler) drop(failure func(*group) error) {
	ended := func(b *branch) bool {
		if b.group.unfinished > 0 {
			err := failure(b.group)
			if err == nil {
				return false
			}
			b.group.finish(err)
		}
		s.pool.release(b.pages)
		return true
	}
	s.running = slices.DeleteFunc(s.running, ended)
	s.waiting = slices.DeleteFunc(s.waiting, ended)
}

// admit starts waiting branches, in order, and computes what no other branch has of their tokens.
func (s *sampler) admit() {
	if len(s.running)+len(s.kept)+len(s.cache) == 0 {
		s.resetPool()
	}
	samples := 0
	snapshots := map[*lora.Snapshot]bool{}
	for _, b := range s.running {
		samples += len(b.samples)
		snapshots[b.group.snapshot] = true
	}
	for len(s.waiting) > 0 {
		b := s.waiting[0]
		samples += len(b.samples)
		snapshots[b.group.snapshot] = true
		if samples > s.engine.memory.Sequences || len(snapshots) > maxBatchAdapters {
			break
		}
		pages, shared := s.longestCachedPrefix(b)
		// What is shared must be on the tape too.
		b.trail, shared = s.tapeFor(b.group).follow(b.tokens[:shared])
		pages = s.pool.share(pages, shared)
		// A spare page per sample keeps a branch from being admitted only to be evicted.
		if !s.makeRoom(newPagesFor(shared, len(b.tokens))+samples) && len(s.running) > 0 {
			s.pool.release(pages)
			break
		}
		b.pages, b.cached = pages, shared
		if b.group.cached < 0 {
			b.group.cached = shared
		}
		s.noteContinued(b)
		s.queuePrefill(b)
		s.waiting[0], s.waiting = nil, s.waiting[1:] // or the array would keep every branch of a burst alive
		s.running = append(s.running, b)
	}
	s.flushPrefill()
}

// makeRoom gives up cached and kept branches until so many pages are free, and reports whether they are.
func (s *sampler) makeRoom(pages int) bool {
	for pages > len(s.pool.free) {
		if !s.freeIdlePages() {
			return false
		}
	}
	return true
}

// tapeFor returns the tape that a group records on, or nil. A new snapshot gets a new one, once no
// branch records on the last.
func (s *sampler) tapeFor(g *group) *tape {
	e := s.engine
	if !g.Train || g.snapshot == nil || e.memory.StepTokens == 0 {
		return nil
	}
	if e.tape == nil || e.tape.snapshot != g.snapshot {
		s.flushPrefill()
		if e.tape != nil && slices.ContainsFunc(s.running, func(b *branch) bool { return b.tape == e.tape }) {
			return nil
		}
		e.tape = newTape(e, g.snapshot)
	}
	return e.tape
}

// longestCachedPrefix finds the running, kept or cached branch whose pages hold the most of b's tokens. The last
// token never counts: its row is needed for the next draw.
func (s *sampler) longestCachedPrefix(b *branch) (pages []int32, shared int) {
	consider := func(snapshot *lora.Snapshot, tokens, table []int32) {
		if snapshot != b.group.snapshot || len(tokens) <= shared {
			return
		}
		if n := commonPrefix(b.tokens[:len(b.tokens)-1], tokens); n > shared {
			pages, shared = table, n
		}
	}
	for _, c := range s.cache {
		consider(c.snapshot, c.tokens, c.pages)
	}
	for _, k := range s.kept {
		consider(k.snapshot, k.tokens, k.pages)
	}
	for _, other := range s.running {
		consider(other.group.snapshot, other.tokens[:other.cached], other.pages)
	}
	return pages, shared
}

func (s *sampler) queuePrefill(b *branch) {
	for b.cached < len(b.tokens)-1 && s.interruption(b.group) == nil {
		count := min(len(b.tokens)-1-b.cached, s.engine.memory.prefillRows-len(s.prefillRows))
		b.pages = s.pool.extend(b.pages, b.cached, count)
		s.prefill.Segments = append(s.prefill.Segments, b.nextSegment(&s.prefill, count))
		for _, token := range b.tokens[b.cached : b.cached+count] {
			s.prefillRows = append(s.prefillRows, b.record(token))
		}
		b.cached += count
		s.prefilled += count
		if len(s.prefillRows) == s.engine.memory.prefillRows || !s.pool.hasRoomForCopies() {
			s.flushPrefill()
		}
	}
}

func (s *sampler) flushPrefill() {
	if len(s.prefillRows) > 0 {
		s.decoder.prefill(&s.prefill, s.prefillRows, s.pool)
		s.prefill, s.prefillRows = kernels.Forest{}, nil
	}
}

// nextSegment returns the count tokens after the cached ones as a segment of f.
func (b *branch) nextSegment(f *kernels.Forest, count int) kernels.Segment {
	return kernels.Segment{
		Parent:  kernels.None,
		Pos:     b.cached,
		Adapter: adapterSlot(f, b.group.snapshot),
		Tokens:  b.tokens[b.cached : b.cached+count],
		Pages:   b.pages,
	}
}

// reservePages gives each running branch a slot for its last token. The oldest always gets one,
// because the pool holds a whole context, so sampling cannot stall.
func (s *sampler) reservePages() {
	for i := 0; i < len(s.running); {
		if b := s.running[i]; s.pool.canAppend(b.pages, b.cached) {
			b.pages = s.pool.extend(b.pages, b.cached, 1)
			i++
			continue
		}
		if s.freeIdlePages() {
			continue
		}
		youngest := s.running[len(s.running)-1]
		s.pool.release(youngest.pages)
		youngest.pages, youngest.cached = nil, 0
		s.running = s.running[:len(s.running)-1]
		s.waiting = slices.Insert(s.waiting, 0, youngest)
	}
}
