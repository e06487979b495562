package cuda

// #include "params.h"
import "C"

import "lockstep/kernels"

const spanPages = kernels.SpanSize / kernels.PageSize

// A cohort is neighbouring one-token rows that start a span with the same pages. attention_shared takes
// them through those pages together, and attention_decode resumes each from there. The softmax restarts
// with every span, so each span has cohorts of its own.
type cohort struct {
	segments, pages int
}

// commonPages counts the pages from first on, within a span, that two one-token segments both have
// before their last page. Each sees such a page whole.
func commonPages(a, b *kernels.Segment, first int) int {
	if len(a.Tokens) != 1 || len(b.Tokens) != 1 {
		return 0
	}
	end := min(first+spanPages, min(a.Pos, b.Pos)/kernels.PageSize)
	page := first
	for page < end && a.Pages[page] == b.Pages[page] {
		page++
	}
	return page - first
}

// cohortFinder keeps its arrays, which have an entry for each segment, from one span to the next.
type cohortFinder struct {
	common []int    // pages in common with the next segment
	saved  []int    // the most page reads that the segments from here on can save
	best   []cohort // the cohort that starts here, for that saving
}

// find divides the segments into cohorts of at most limit, so that the span from firstPage on takes the
// fewest page reads. The first cohort is at index 0 of the result, and each next one where the last ends.
func (c *cohortFinder) find(segments []kernels.Segment, firstPage, limit int) []cohort {
	count := len(segments)
	c.common, c.saved, c.best = pad(c.common[:0], count), pad(c.saved[:0], count+1), pad(c.best[:0], count)
	for i := count - 1; i >= 0; i-- {
		if i+1 < count {
			c.common[i] = commonPages(&segments[i], &segments[i+1], firstPage)
		}
		c.saved[i], c.best[i] = c.saved[i+1], cohort{segments: 1}
		for size, pages := 2, c.common[i]; size <= limit && pages > 0; size++ {
			if saved := (size-1)*pages + c.saved[i+size]; saved >= c.saved[i] {
				c.saved[i], c.best[i] = saved, cohort{size, pages}
			}
			pages = min(pages, c.common[i+size-1])
		}
	}
	return c.best
}

// addCohorts needs a decode tile for each span of each one-token segment. A cohort stands for at least
// two of those, so padding to half their number leaves a graph to depend only on whether there is any.
func (r *records) addCohorts(segments []kernels.Segment, group, spans int) {
	for span := range spans {
		cohorts := r.finder.find(segments, span*spanPages, C.kPrefillSlots/group)
		row := 0
		for i := 0; i < len(segments); i += cohorts[i].segments {
			if cohorts[i].pages > 0 {
				r.addCohort(cohorts[i], row, span, group)
			}
			row += cohorts[i].segments * len(segments[i].Tokens)
		}
	}
	if len(r.shared) > 0 {
		r.shared = pad(r.shared, len(r.decode)/2)
	}
}

func (r *records) addCohort(c cohort, row, span, group int) {
	for _, first := range r.firstTiles[row:][:c.segments] {
		r.decode[int(first)+span].shared_pages = C.int(c.pages)
	}
	own := r.decode[int(r.firstTiles[row])+span]
	end := own.first_page + C.int(c.pages)
	r.shared = append(r.shared, C.QueryTile{
		row:        own.row,
		position:   end * kernels.PageSize, // any from which all keys are visible
		page_table: own.page_table,
		end_slot:   C.int(c.segments * group),
		first_page: own.first_page,
		end_page:   end,
	})
}
