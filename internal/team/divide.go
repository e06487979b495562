package team

import (
	"cmp"
	"slices"
)

// Places returns this rank's among so many. They are dealt in turn, so that any run of them is spread evenly too.
func (t *Team) Places(count int) (places []int) {
	for place := t.Rank(); place < count; place += t.Size() {
		places = append(places, place)
	}
	return places
}

// Most returns the most places that any rank has among so many.
func (t *Team) Most(count int) int { return (count + t.Size() - 1) / t.Size() }

// Interleave undoes [Team.Places]: given each rank's values, it returns all in the order of their places.
func Interleave[S ~[]T, T any](parts []S) []T {
	if len(parts) == 1 {
		return parts[0]
	}
	var all []T
	for turn := range len(parts[0]) {
		for _, part := range parts {
			if turn < len(part) {
				all = append(all, part[turn])
			}
		}
	}
	return all
}

// Balance returns this rank's places, in order, among items whose costs are known. The dearest item that is left
// goes to the rank that has the least.
func (t *Team) Balance(costs []int) (places []int) {
	order := make([]int, len(costs))
	for place := range order {
		order[place] = place
	}
	slices.SortStableFunc(order, func(a, b int) int { return cmp.Compare(costs[b], costs[a]) })
	loads := make([]int, t.Size())
	for _, place := range order {
		rank := slices.Index(loads, slices.Min(loads))
		if loads[rank] += costs[place]; rank == t.Rank() {
			places = append(places, place)
		}
	}
	slices.Sort(places)
	return places
}
