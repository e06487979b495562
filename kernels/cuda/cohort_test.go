package cuda

import (
	"slices"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
)

// sharing returns one-token segments at pos. Each has common[i] pages in common with the next.
func sharing(pos int, common ...int) *kernels.Forest {
	f := decodeForest(slices.Repeat([]int{pos}, len(common)+1)...)
	for i, shared := range common {
		previous, pages := f.Segments[i].Pages, f.Segments[i+1].Pages
		for page := copy(pages, previous[:shared]); page < len(pages); page++ {
			pages[page] += int32((i + 1) * len(pages))
		}
	}
	return f
}

// pagesRead counts the pages that a plan's decode reads for each K/V head.
func pagesRead(p *plan) int {
	count := 0
	for _, tile := range slices.Concat(p.shared, p.decode) {
		count += int(tile.end_page - tile.first_page - tile.shared_pages)
	}
	return count
}

func TestCohortsReadTheFewestPages(t *testing.T) {
	emulator.Use(t)
	l := smallLimits()
	l.Heads.Query, l.Segments = 8, 16
	p := newPlan(t, open(t), l)
	const page = kernels.PageSize
	for name, c := range map[string]struct {
		forest *kernels.Forest
		want   int
	}{
		"nothing in common":            {sharing(4*page, 0, 0), 3 * 5},
		"a group":                      {sharing(6*page, 4, 4, 4), 4 + 4*3},
		"never the last page":          {sharing(2*page-1, 2), 1 + 2*1},
		"two groups":                   {sharing(4*page, 4, 4, 1, 4, 4), 2 * (4 + 3*1)},
		"a stranger before a group":    {sharing(4*page, 1, 4, 4), 5 + 4 + 3*1},
		"a late fork in a group":       {sharing(6*page, 5, 4, 4), 4 + 4*3},
		"other cohorts in each span":   {sharing(12*page, 12, 8, 12), 8 + 2*4 + 4*1},
		"more rows than a tile's room": {sharing(page, slices.Repeat([]int{1}, 15)...), 2*1 + 16*1},
	} {
		if p.Load(c.forest); pagesRead(p) != c.want {
			t.Errorf("%s: %d pages are read, want %d", name, pagesRead(p), c.want)
		}
	}
}
