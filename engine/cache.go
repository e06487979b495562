package engine

import (
	"slices"

	"lockstep/lora"
)

const (
	// maxCachedBranches bounds the search for a prefix.
	maxCachedBranches = 256
	// cacheShare is the part of the pages, as a divisor, that the cache may hold. Pages that were ever used
	// stay resident on a CPU, and are lost to the tape.
	cacheShare = 4
)

// cachedBranch is a branch that ended, whose pages any later request with the same snapshot may share. The
// cache is the first thing to give way, and losing it costs only the time to compute the same bits again.
type cachedBranch struct {
	snapshot *lora.Snapshot // only compared, so it needs no reference
	tokens   []int32        // those in the pages
	pages    []int32
}

// remember takes over b's pages. What b extends is no longer needed, and the oldest go when there are too many.
func (s *sampler) remember(b *branch) {
	fresh := cachedBranch{b.group.snapshot, b.tokens[:b.cached], b.pages}
	s.dropCached(func(c cachedBranch) bool {
		return c.snapshot == fresh.snapshot && commonPrefix(c.tokens, fresh.tokens) == len(c.tokens)
	})
	pages := 0
	for _, c := range s.cache {
		pages += len(c.pages)
	}
	for len(s.cache) >= maxCachedBranches || len(s.cache) > 0 && pages+len(fresh.pages) > s.engine.memory.Pages/cacheShare {
		pages -= len(s.cache[0].pages)
		s.evictCached()
	}
	s.cache = append(s.cache, fresh)
}

func (s *sampler) dropCached(useless func(cachedBranch) bool) {
	s.cache = slices.DeleteFunc(s.cache, func(c cachedBranch) bool {
		if !useless(c) {
			return false
		}
		s.pool.release(c.pages)
		return true
	})
}

// collect frees the adapters that were released, and what was cached for them.
func (e *Engine) collect() {
	e.adapters.Collect()
	e.sampler.dropCached(func(c cachedBranch) bool { return c.snapshot != nil && !e.adapters.Holds(c.snapshot) })
}

// evictCached frees the oldest cached branch, and reports whether there was one.
func (s *sampler) evictCached() bool {
	if len(s.cache) == 0 {
		return false
	}
	s.pool.release(s.cache[0].pages)
	s.cache = slices.Delete(s.cache, 0, 1)
	return true
}

// freeIdlePages gives up one branch that is not running, and reports whether there was one.
func (s *sampler) freeIdlePages() bool { return s.evictCached() || s.forgetNewest() }
