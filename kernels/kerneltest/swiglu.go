package kerneltest

import (
	"fmt"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// swigluError covers a few operations and an exponential, whose error grows with its argument.
const swigluError = 32 * ulp

// clamped is gpt-oss's gate.
var clamped = kernels.Gate{Limit: 7, Sharpness: 1.702}

// gateCase has the shape of one slot's result.
type gateCase struct {
	shape
	kernels.Gate
}

func (c gateCase) String() string {
	name := c.shape.String()
	if c.Slots > 0 {
		name = fmt.Sprintf("%d-slots/%s", c.Slots, name)
	}
	if c.Limit > 0 {
		name = "clamped/" + name
	}
	return name
}

func (c gateCase) width() int { return max(c.Slots, 1) * c.cols }

func inSlots(g kernels.Gate, slots int) kernels.Gate {
	g.Slots = slots
	return g
}

func swigluChecks(size Size) []Check {
	var plain kernels.Gate
	var checks []Check
	for _, c := range sized(size, []gateCase{
		{shape{1, 8}, plain},
		{shape{7, 200}, plain},
		{shape{35, 1096}, plain},
		{shape{3, 8}, inSlots(plain, 1)},
		{shape{5, 136}, inSlots(plain, 8)},
		{shape{7, 200}, clamped},
		{shape{5, 360}, inSlots(clamped, 4)},
		{shape{2, 72}, kernels.Gate{Slots: 3, Limit: 1.5, Sharpness: 0.5}},
	}, []gateCase{
		{shape{515, 3072}, plain},
		{shape{9, 12288}, plain},
		{shape{70, 768}, inSlots(plain, 8)},
		{shape{70, 2880}, inSlots(clamped, 4)},
	}) {
		checks = append(checks,
			newCheck(fmt.Sprint("SwiGLU/", c), func(r *rig) { checkSwiGLU(r, c) }),
			newCheck(fmt.Sprint("SwiGLUBackward/", c), func(r *rig) { checkSwiGLUBackward(r, c) }),
		)
	}
	return append(checks,
		newCheck("SwiGLU/bits/any-batch", func(r *rig) { checkSwiGLUInAnyBatch(r, gateCase{shape{batchRows, 72}, plain}) }),
		newCheck("SwiGLU/bits/any-batch/clamped", func(r *rig) {
			checkSwiGLUInAnyBatch(r, gateCase{shape{batchRows, 24}, inSlots(clamped, 3)})
		}),
	)
}

// gateUp starts with gates at which a careless sigmoid overflows. With a limit, its last slot starts with
// every pair of a gate and an up just below, at and just above either limit.
func (r *rig) gateUp(c gateCase) *mat.Dense {
	values := r.random(r.dtype, c.rows, 2*c.width(), 2)
	copy(values.RawRowView(0), []float64{-200, 200, -96, 96, 0})
	if c.Limit == 0 {
		return values
	}
	limit := float64(c.Limit)
	below, above := round(r.dtype, limit*(1-2*roundoff(r.dtype))), round(r.dtype, limit*(1+2*roundoff(r.dtype)))
	edges := []float64{below, limit, above, 3 * limit, -below, -limit, -above, -2 * limit}
	slot := values.RawRowView(c.rows - 1)[2*(c.width()-c.cols):]
	for i := range min(len(edges)*len(edges), c.cols) {
		slot[i], slot[c.cols+i] = edges[i/len(edges)], edges[i%len(edges)]
	}
	return values
}

func checkSwiGLU(r *rig, c gateCase) {
	gateUp, dst := r.gateUp(c), r.output(c.rows, c.width())
	r.SwiGLU(dst, r.input(gateUp), c.Gate)
	r.expect("dst", dst, within(gated(gateUp, c.Gate), swigluError))
}

func checkSwiGLUBackward(r *rig, c gateCase) {
	gateUp, ddst := r.gateUp(c), r.activations(c.rows, c.width())
	dgateUp, inPlace := r.output(c.rows, 2*c.width()), r.inout(gateUp)
	r.SwiGLUBackward(dgateUp, r.input(ddst), r.input(gateUp), c.Gate)
	r.SwiGLUBackward(inPlace, r.input(ddst), inPlace, c.Gate)
	got := r.expect("dgateUp", dgateUp, withinRow(gatedBackward(ddst, gateUp, c.Gate), swigluError))
	requireSameBits("dgateUp in place", r.read(inPlace), got)
}

func checkSwiGLUInAnyBatch(r *rig, c gateCase) {
	gateUp := r.input(r.gateUp(c))
	requireAnyBatch(func(first, count int) *mat.Dense {
		dst := r.output(count, c.width())
		r.SwiGLU(dst, gateUp.SliceRows(first, count), c.Gate)
		return r.read(dst)
	})
}
