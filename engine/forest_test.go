package engine

import (
	"flag"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"lockstep/kernels"
)

// fewTokens draws sequences that are long and alike, so that they branch at all depths.
func fewTokens(t *rapid.T) []Datum {
	var data []Datum
	for range rapid.IntRange(1, 30).Draw(t, "sequences") {
		var tokens []int32
		if len(data) > 0 {
			earlier := rapid.SampledFrom(data).Draw(t, "earlier").Tokens
			tokens = earlier[:len(earlier)-rapid.IntRange(0, len(earlier)).Draw(t, "dropped")]
		}
		added := rapid.IntRange(0, 200-len(tokens)).Draw(t, "added")
		tokens = slices.Concat(tokens, slices.Repeat([]int32{rapid.Int32Range(0, 2).Draw(t, "token")}, added))
		data = append(data, Datum{Tokens: tokens})
	}
	return data
}

// prefixesOf runs a forest as the kernels would, storing tokens in place of keys, and returns what
// each row sees through its pages. It checks that each row's ancestors spell the same.
func prefixesOf(t *rapid.T, f kernels.Forest) [][]int32 {
	type slot struct{ page, index int32 }
	at := func(s kernels.Segment, pos int) slot {
		return slot{s.Pages[pos/kernels.PageSize], int32(pos % kernels.PageSize)}
	}
	stored := map[slot]int32{}
	write := func(into map[slot]int32, where slot, token int32) {
		if _, taken := into[where]; taken {
			t.Fatalf("slot %v is written twice", where)
		}
		into[where] = token
	}
	for _, s := range f.Segments {
		for i, token := range s.Tokens {
			write(stored, at(s, s.Pos+i), token+1)
		}
	}
	copied := map[slot]int32{}
	for _, c := range f.Copies {
		for i := c.First; i < c.First+c.Count; i++ {
			write(copied, slot{c.To, i}, stored[slot{c.From, i}])
		}
	}
	for where, token := range copied {
		write(stored, where, token)
	}

	var prefixes [][]int32
	paths := map[int][]int32{}
	open := []int{kernels.None} // the ancestors that a depth-first order can still return to
	for index, s := range f.Segments {
		depth := slices.Index(open, s.Parent)
		if depth < 0 {
			t.Fatalf("segment %d is not in depth-first order", index)
		}
		open = append(open[:depth+1], index)
		paths[index] = slices.Concat(paths[s.Parent], s.Tokens)
		var seen []int32
		for pos := range s.Pos + len(s.Tokens) {
			seen = append(seen, stored[at(s, pos)]-1)
		}
		if !slices.Equal(seen, paths[index]) {
			t.Fatalf("segment %d sees %v through its pages but %v through its parents", index, seen, paths[index])
		}
		for i := range s.Tokens {
			prefixes = append(prefixes, seen[:s.Pos+i+1])
		}
	}
	return prefixes
}

func TestEveryTargetGetsExactlyItsPrefix(t *testing.T) {
	check(t, flag.Set("rapid.seed", "1"))
	rapid.Check(t, func(t *rapid.T) {
		data := fewTokens(t)
		maxRows := rapid.IntRange(200, 900).Draw(t, "maxRows")
		packed := make([]int, len(data))
		for batch := range pack(data, rapid.IntRange(1, maxRows).Draw(t, "batchRows"), maxRows) {
			size, limit := batch.size(), capacityFor(maxRows)
			if size.rows > limit.rows || size.targets > limit.targets || size.pages > limit.pages {
				t.Fatalf("a micro-batch holds %+v, over %+v", size, limit)
			}
			prefixes := prefixesOf(t, kernels.Forest{Segments: batch.segments(kernels.None), Copies: batch.pool.takeCopies()})
			rows, picks := batch.numberTargets()
			for _, m := range batch.members {
				tokens := data[m.index].Tokens
				for i, target := range m.targets {
					number := batch.targets[target]
					if !slices.Equal(prefixes[rows[number]], tokens[:i+1]) || picks[number].Token != tokens[i+1] {
						t.Fatalf("datum %d has the wrong row or token for target %d", m.index, i)
					}
					packed[m.index]++
				}
			}
			slices.SortFunc(prefixes, slices.Compare)
			if len(slices.CompactFunc(prefixes, slices.Equal)) != size.rows {
				t.Fatal("a prefix is computed twice in one micro-batch")
			}
		}
		for i, d := range data {
			if want := max(len(d.Tokens)-1, 0); packed[i] != want {
				t.Fatalf("datum %d got %d targets, want %d", i, packed[i], want)
			}
		}
	})
}

func TestMicroBatchesEndBetweenGroups(t *testing.T) {
	var data []Datum
	for group := range int32(3) {
		for sample := range int32(8) {
			data = append(data, continuation(slices.Repeat([]int32{group}, 130), slices.Repeat([]int32{sample + 5}, 64)))
		}
	}
	var rows []int
	for batch := range pack(data, 1024, 4096) {
		rows = append(rows, batch.rows)
	}
	if want := slices.Repeat([]int{130 + 8*63}, 3); !slices.Equal(rows, want) {
		t.Errorf("the micro-batches have %v rows, want a group in each: %v", rows, want)
	}
}
