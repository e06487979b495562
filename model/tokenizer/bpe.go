package tokenizer

import (
	"container/heap"
	"fmt"
)

// none stands for a missing token or neighbour.
const none = -1

// bpe merges the bytes of a word into tokens.
type bpe struct {
	byteTokens  [256]int32 // none for a byte that the vocabulary lacks
	unknown     int32      // what such a byte becomes; none drops it
	fuseUnknown bool
	merges      map[[2]int32]merge
	wholeWords  map[string]int32 // the vocabulary, under ignore_merges
	letters     *alphabet
}

type merge struct {
	rank   int32 // lower goes first
	result int32
}

func newBPE(section *modelSection, vocabulary map[string]int32, letters *alphabet) (*bpe, error) {
	idOf := func(token string) int32 {
		if id, ok := vocabulary[token]; ok {
			return id
		}
		return none
	}
	pairs, err := section.pairs()
	if err != nil {
		return nil, fmt.Errorf("model.merges: %w", err)
	}
	b := &bpe{
		unknown:     idOf(section.Unknown),
		fuseUnknown: section.FuseUnknown,
		merges:      make(map[[2]int32]merge, len(pairs)),
		letters:     letters,
	}
	if section.IgnoreMerges {
		b.wholeWords = vocabulary
	}
	for value, letter := range letters.letterOf {
		b.byteTokens[value] = idOf(string(letter))
	}
	for rank, pair := range pairs {
		left, right, result := idOf(pair[0]), idOf(pair[1]), idOf(pair[0]+pair[1])
		if min(left, right, result) < 0 {
			return nil, fmt.Errorf("model.merges: %q needs a token that is not in model.vocab", pair)
		}
		b.merges[[2]int32{left, right}] = merge{int32(rank), result}
	}
	return b, nil
}

// symbol is a token in a word's linked list. One that was merged into its left neighbour has token none.
type symbol struct {
	token          int32
	previous, next int
}

// encode applies the best-ranked merge, leftmost first, until none applies. It takes O(n log n) time.
func (b *bpe) encode(word string) []int32 {
	if b.wholeWords != nil {
		if id, ok := b.wholeWords[b.letters.spell(word)]; ok {
			return []int32{id}
		}
	}
	symbols := b.symbols(word)
	var queue mergeQueue
	offer := func(left int) {
		if m, ok := b.mergeAt(symbols, left); ok {
			heap.Push(&queue, candidate{m, left})
		}
	}
	for i := range symbols {
		offer(i)
	}
	for len(queue) > 0 {
		best := heap.Pop(&queue).(candidate)
		if m, ok := b.mergeAt(symbols, best.left); !ok || m.result != best.result {
			continue // an earlier merge took one of the two symbols
		}
		join(symbols, best.left, best.result)
		offer(symbols[best.left].previous)
		offer(best.left)
	}
	var tokens []int32
	for _, s := range symbols {
		if s.token != none {
			tokens = append(tokens, s.token)
		}
	}
	return tokens
}

// symbols returns the word as one symbol a byte.
func (b *bpe) symbols(word string) []symbol {
	symbols := make([]symbol, 0, len(word))
	for i := range len(word) {
		token := b.byteTokens[word[i]]
		fused := b.fuseUnknown && i > 0 && b.byteTokens[word[i-1]] == none
		if token == none && !fused {
			token = b.unknown
		}
		if token != none {
			symbols = append(symbols, symbol{token: token, previous: len(symbols) - 1, next: len(symbols) + 1})
		}
	}
	if len(symbols) > 0 {
		symbols[len(symbols)-1].next = none
	}
	return symbols
}

// mergeAt returns the merge of a symbol with its right neighbour, if there is one.
func (b *bpe) mergeAt(symbols []symbol, left int) (merge, bool) {
	if left == none || symbols[left].next == none {
		return merge{}, false
	}
	m, ok := b.merges[[2]int32{symbols[left].token, symbols[symbols[left].next].token}]
	return m, ok
}

func join(symbols []symbol, left int, result int32) {
	right := &symbols[symbols[left].next]
	symbols[left].token = result
	symbols[left].next = right.next
	if right.next != none {
		symbols[right.next].previous = left
	}
	right.token = none
}

type candidate struct {
	merge
	left int
}

// mergeQueue is a heap.Interface ordered by rank, then position.
type mergeQueue []candidate

func (q *mergeQueue) Len() int      { return len(*q) }
func (q *mergeQueue) Swap(i, j int) { (*q)[i], (*q)[j] = (*q)[j], (*q)[i] }
func (q *mergeQueue) Push(item any) { *q = append(*q, item.(candidate)) }

func (q *mergeQueue) Less(i, j int) bool {
	a, b := (*q)[i], (*q)[j]
	return a.rank < b.rank || (a.rank == b.rank && a.left < b.left)
}

func (q *mergeQueue) Pop() any {
	last := (*q)[len(*q)-1]
	*q = (*q)[:len(*q)-1]
	return last
}
