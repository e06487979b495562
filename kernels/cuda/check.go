package cuda

import (
	"fmt"
	"slices"

	"lockstep/kernels"
)

// checkForest panics on what would send a kernel outside its memory, or to the wrong rows.
func checkForest(f *kernels.Forest, l kernels.Limits) {
	require(f.Rows() <= l.Rows && len(f.Segments) <= l.Segments && len(f.Copies) <= l.Copies &&
		len(f.Adapters) <= l.Adapters && f.Rank() <= l.Rank,
		"a forest of %d rows, %d segments, %d copies and %d adapters of rank %d is beyond %+v",
		f.Rows(), len(f.Segments), len(f.Copies), len(f.Adapters), f.Rank(), l)
	for _, a := range f.Adapters {
		require(a.Rank > 0 && a.Rank%kernels.RankAlign == 0, "an adapter has rank %d", a.Rank)
	}
	for _, c := range f.Copies {
		require(min(c.From, c.To, c.First, c.Count) >= 0 && c.First+c.Count <= kernels.PageSize, "page copy %+v", c)
	}
	for i := range f.Segments {
		if fault := segmentFault(f, i, l); fault != "" {
			panic(fmt.Sprintf("cuda: segment %d %s", i, fault))
		}
	}
}

func segmentFault(f *kernels.Forest, index int, l kernels.Limits) string {
	s := f.Segments[index]
	end := s.Pos + len(s.Tokens)
	switch {
	case len(s.Tokens) == 0 || slices.Min(s.Tokens) < 0:
		return "has no tokens, or a negative one"
	case s.Pos < 0 || end > l.Context:
		return fmt.Sprintf("has positions %d to %d, and the context is %d", s.Pos, end, l.Context)
	case len(s.Pages)*kernels.PageSize < end || slices.Min(usedPages(s)) < 0:
		return "lacks a page"
	case s.Adapter < kernels.None || s.Adapter >= len(f.Adapters):
		return fmt.Sprintf("has adapter %d of %d", s.Adapter, len(f.Adapters))
	case s.Parent == kernels.None:
		return ""
	}
	ancestor := index - 1
	for ancestor > s.Parent && ancestor != kernels.None {
		ancestor = f.Segments[ancestor].Parent
	}
	if ancestor != s.Parent {
		return "is not in depth-first order"
	}
	if parent := f.Segments[s.Parent]; parent.Pos+len(parent.Tokens) != s.Pos || parent.Adapter != s.Adapter {
		return "does not continue its parent"
	}
	return ""
}
