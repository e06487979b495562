package cuda

// #include "experts.h"
import "C"

import "lockstep/kernels"

const warpsPerBlock = C.kThreads / 32

// This fails to compile unless the kernels and the contract agree.
var _ [C.kMaxActive]struct{} = [kernels.MaxActive]struct{}{}

// expertTile returns the tile of the experts' matmuls: the lowest with twice the rows of a mean expert's slots,
// if there is one. Few experts then need a second tile, which would read their weights again.
func expertTile(m kernels.Mixture, rows int) tile {
	for _, t := range expertTiles() {
		if 2*rows*m.Active <= t.rows*m.Experts {
			return t
		}
	}
	return largeTile()
}

func expertTiles() []tile { return []tile{thinTile(), mediumTile(), largeTile()} }

// slotTiles returns the length of a grouping's list of tiles, which is enough for any choice of experts.
func slotTiles(m kernels.Mixture, rows int, t tile) int {
	slots := rows * m.Active
	return slots/t.rows + min(m.Experts, slots)
}

// groupingSections returns the bytes of a grouping's three arrays.
func groupingSections(l kernels.Limits) (order, experts, tiles int) {
	m := l.Mixture
	return kernels.RoundUp(C.sizeof_int*l.Rows*m.Active, sectionAlign),
		kernels.RoundUp(C.sizeof_SlotGroup*m.Experts, sectionAlign),
		kernels.RoundUp(C.sizeof_SlotGroup*slotTiles(m, l.Rows, thinTile()), sectionAlign)
}

func groupingBytes(l kernels.Limits) int {
	order, experts, tiles := groupingSections(l)
	return order + experts + tiles
}

func (p *plan) grouping() C.Grouping {
	order, experts, _ := groupingSections(p.limits)
	start := C.uint64_t(p.groups.Addr)
	return C.Grouping{order: start, experts: start + C.uint64_t(order), tiles: start + C.uint64_t(order+experts)}
}

func (p *plan) mixture() kernels.Mixture {
	m := p.limits.Mixture
	require(m.Active >= 1 && m.Active <= min(m.Experts, kernels.MaxActive) && m.Experts <= kernels.MaxExperts,
		"an expert op has a plan for %+v", m)
	return m
}

// routing checks the operands that Route and its backward have in common.
func (p *plan) routing(op string, choices, weights, logits kernels.Tensor, normalise bool) C.RouteParams {
	m, rows := p.mixture(), len(p.rows)
	return C.RouteParams{
		choices:   dense(op+"'s choices", choices, kernels.I32, rows, m.Active),
		weights:   dense(op+"'s weights", weights, kernels.F32, rows, m.Active),
		logits:    raggedF32(op+"'s logits", logits, rows, m.Experts),
		active:    C.int(m.Active),
		normalise: flag(normalise),
	}
}

func (b *backend) Route(choices, weights, logits kernels.Tensor, normalise bool, loaded kernels.Plan) {
	p := b.planOf(loaded)
	m, rows := p.mixture(), len(p.rows)
	params := p.routing("Route", choices, weights, logits, normalise)
	launch(b, "route", blocks(divideUp(rows, warpsPerBlock)), params)
	launch(b, "group_slots", blocks(m.Experts), C.GroupParams{
		grouping:  p.grouping(),
		choices:   params.choices,
		slots:     C.int(rows * m.Active),
		active:    params.active,
		tile_rows: C.int(expertTile(m, rows).rows),
	})
	p.routed = true
}

func (b *backend) RouteBackward(dlogits, dweights, choices, logits kernels.Tensor, normalise bool, loaded kernels.Plan) {
	params := b.planOf(loaded).routing("RouteBackward", choices, dweights, logits, normalise)
	params.dlogits = raggedBF16("RouteBackward's dlogits", dlogits, logits.Rows, logits.Cols)
	launch(b, "route_backward", blocks(divideUp(logits.Rows, warpsPerBlock)), params)
}

// slotCount returns the number of slots, each as wide as one, in a row of slots.
func slotCount(op string, slots, one kernels.Tensor) int {
	require(one.Cols > 0 && slots.Cols >= one.Cols && slots.Cols%one.Cols == 0,
		"%s has %d columns of slots, and a slot has %d", op, slots.Cols, one.Cols)
	return slots.Cols / one.Cols
}

func (b *backend) Combine(dst, slots, weights kernels.Tensor) {
	count := slotCount("Combine", slots, dst)
	params := C.CombineParams{
		dst:   activation("Combine's dst", dst, dst.Rows, dst.Cols),
		slots: activation("Combine's slots", slots, dst.Rows, slots.Cols),
		count: C.int(count),
	}
	if !weights.Absent() {
		params.weights = dense("Combine's weights", weights, kernels.F32, dst.Rows, count)
	}
	launch(b, "combine", rowGrid(dst.Rows, dst.Cols, C.kVector), params)
}

func (b *backend) CombineBackward(dslots, dweights, ddst, slots, weights kernels.Tensor) {
	rows, count := ddst.Rows, slotCount("CombineBackward", slots, ddst)
	launch(b, "combine_backward", blocks(divideUp(rows*count, warpsPerBlock)), C.CombineBackwardParams{
		dslots:   activation("CombineBackward's dslots", dslots, rows, slots.Cols),
		ddst:     activation("CombineBackward's ddst", ddst, rows, ddst.Cols),
		slots:    activation("CombineBackward's slots", slots, rows, slots.Cols),
		dweights: dense("CombineBackward's dweights", dweights, kernels.F32, rows, count),
		weights:  dense("CombineBackward's weights", weights, kernels.F32, rows, count),
		count:    C.int(count),
	})
}
