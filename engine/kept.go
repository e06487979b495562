package engine

import (
	"context"
	"slices"

	"lockstep/lora"
)

// keptBranch is a branch that ended, and whose pages wait for its next turn. Like the tape it never makes
// anything wait, and losing it costs only the time to compute the same bits again.
type keptBranch struct {
	ctx      context.Context // of its request
	snapshot *lora.Snapshot  // only compared, so it needs no reference
	tokens   []int32         // those in the pages
	pages    []int32
	samples  int // that have not been continued
}

// retire frees the pages of a branch that ended, or keeps them if its request asked for that.
func (s *sampler) retire(b *branch) {
	switch g := b.group; {
	case g.Keep:
		s.kept = append(s.kept, &keptBranch{g.ctx, g.snapshot, b.tokens[:b.cached], b.pages, len(b.samples)})
	case g.Cache:
		s.remember(b)
	default:
		s.pool.release(b.pages)
	}
}

// noteContinued counts b against the kept branch that it extends, if there is one.
func (s *sampler) noteContinued(b *branch) {
	for _, k := range s.kept {
		if k.snapshot == b.group.snapshot && k.samples > 0 && len(k.tokens) == b.cached && slices.Equal(k.tokens, b.tokens[:b.cached]) {
			k.samples--
			return
		}
	}
}

// forget frees the kept branches that are done with.
func (s *sampler) forget(done func(*keptBranch) bool) {
	s.kept = slices.DeleteFunc(s.kept, func(k *keptBranch) bool {
		if !done(k) {
			return false
		}
		s.pool.release(k.pages)
		return true
	})
}

func (k *keptBranch) unwanted() bool { return k.samples == 0 || k.ctx.Err() != nil }

// forgetNewest frees the kept branch whose turn is likely to come last. It reports whether there was one.
func (s *sampler) forgetNewest() bool {
	last := len(s.kept) - 1
	if last < 0 {
		return false
	}
	s.pool.release(s.kept[last].pages)
	s.kept = slices.Delete(s.kept, last, last+1)
	return true
}
