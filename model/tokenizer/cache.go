package tokenizer

import (
	"hash/maphash"
	"slices"
	"strings"
	"sync/atomic"
)

// cache remembers the tokens of texts. A text has one slot, which the latest text takes, so the cache follows
// what is being encoded, is bounded, and needs no lock.
type cache struct {
	seed     maphash.Seed
	slots    []atomic.Pointer[cached]
	maxBytes int // of a text
}

type cached struct {
	text   string
	tokens []int32
}

// newCache takes a number of slots that is a power of two.
func newCache(slots, maxBytes int) *cache {
	return &cache{maphash.MakeSeed(), make([]atomic.Pointer[cached], slots), maxBytes}
}

// encode appends the tokens of text to dst, and has compute do that if they are not known.
func (c *cache) encode(dst []int32, text string, compute func([]int32, string) []int32) []int32 {
	if len(text) > c.maxBytes {
		return compute(dst, text)
	}
	slot := &c.slots[maphash.String(c.seed, text)&uint64(len(c.slots)-1)]
	if known := slot.Load(); known != nil && known.text == text {
		return append(dst, known.tokens...)
	}
	start := len(dst)
	dst = compute(dst, text)
	slot.Store(&cached{strings.Clone(text), slices.Clone(dst[start:])}) // text may be part of a far longer one
	return dst
}
