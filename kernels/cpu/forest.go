package cpu

import (
	"slices"

	"lockstep/kernels"
)

// checkForest panics unless the kernels can follow every index in f.
func checkForest(f *kernels.Forest, l kernels.Limits) {
	require(f.Rows() <= l.Rows, "more rows than the plan's limit")
	require(len(f.Segments) <= l.Segments, "more segments than the plan's limit")
	require(len(f.Copies) <= l.Copies, "more page copies than the plan's limit")
	require(len(f.Adapters) <= l.Adapters, "more adapters than the plan's limit")
	require(f.Rank() <= l.Rank, "a rank above the plan's limit")
	for _, a := range f.Adapters {
		require(a.Rank > 0 && a.Rank%kernels.RankAlign == 0, "a rank that is no multiple of RankAlign")
	}
	for _, c := range f.Copies {
		require(min(c.From, c.To, c.First, c.Count) >= 0, "a page copy with a negative field")
		require(int(c.First)+int(c.Count) <= kernels.PageSize, "a page copy past the end of its page")
	}
	for _, s := range f.Segments {
		end := s.Pos + len(s.Tokens)
		require(len(s.Tokens) > 0 && slices.Min(s.Tokens) >= 0, "a segment without tokens, or with a negative one")
		require(s.Pos >= 0 && end <= l.Context, "a position outside the plan's context")
		require(len(s.Pages) >= kernels.PagesFor(end) && slices.Min(s.Pages[:kernels.PagesFor(end)]) >= 0, "a segment lacks a page")
		require(s.Adapter >= kernels.None && s.Adapter < len(f.Adapters), "a segment names an unknown adapter")
	}
	checkTrees(f.Segments)
}

func checkTrees(segments []kernels.Segment) {
	var path []int // from a root to the previous segment
	for i, s := range segments {
		for len(path) > 0 && path[len(path)-1] != s.Parent {
			path = path[:len(path)-1]
		}
		if s.Parent != kernels.None {
			require(len(path) > 0, "segments are not in depth-first order")
			parent := segments[s.Parent]
			require(s.Pos == parent.Pos+len(parent.Tokens), "a segment does not start where its parent ends")
			require(s.Adapter == parent.Adapter, "a tree has two adapters")
		}
		path = append(path, i)
	}
}
