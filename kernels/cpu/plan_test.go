package cpu

import (
	"slices"
	"testing"

	"lockstep/kernels"
)

func TestBranchesThatSharePagesDecodeInOneBlock(t *testing.T) {
	var forest kernels.Forest
	add := func(count, tokens int, firstPage int32) {
		for range count {
			pages := []int32{firstPage, int32(10 + len(forest.Segments))}
			forest.Segments = append(forest.Segments, kernels.Segment{
				Parent: kernels.None, Adapter: kernels.None, Pos: 70, Tokens: make([]int32, tokens), Pages: pages,
			})
		}
	}
	add(8, 1, 0)
	add(1, 2, 0)  // prefill stands alone
	add(23, 1, 1) // more than a block holds
	add(1, 1, 2)
	p := newFixture(t, Options{Threads: 1}).plan(smolHeads, &forest).(*plan)
	var rows []int
	for _, b := range p.blocks[:p.forest.block_count] {
		rows = append(rows, int(b.count)*smolHeads.KV/smolHeads.Query)
	}
	if want := []int{8, 2, 21, 2, 1}; !slices.Equal(rows, want) {
		t.Errorf("the blocks have %v rows, want %v", rows, want)
	}
}
