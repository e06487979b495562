package kerneltest

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// routedCase is a matmul of experts with the routes that its rows take.
type routedCase struct {
	name string
	expertsCase
	routes func(r *rig, m kernels.Mixture) routes
}

func (c routedCase) String() string { return fmt.Sprintf("%v-%s", c.expertsCase, c.name) }

func spreadCase(c expertsCase, rows int, idle ...int) routedCase {
	name := fmt.Sprint(rows, "-rows")
	if len(idle) > 0 {
		name += "-empty-experts"
	}
	return routedCase{name, c, func(r *rig, m kernels.Mixture) routes { return r.spread(m, rows, idle...) }}
}

func groupsCase(name string, f kernels.Format, sizes ...int) routedCase {
	c := expertsCase{Mixture: mixture(1, len(sizes)), format: f, inputs: f.Block(), outputs: 24}
	return routedCase{name, c, func(r *rig, _ kernels.Mixture) routes { return r.groupsOf(sizes...) }}
}

// The matmuls of Qwen3-30B-A3B and gpt-oss-20b, with fewer experts, and their mixtures on narrow matrices.
var realExperts = []routedCase{
	spreadCase(expertsCase{mixture(8, 10), kernels.Plain, 2048, 1536, false, true}, 1),
	spreadCase(expertsCase{mixture(8, 10), kernels.NF4, 768, 2048, false, false}, 70),
	spreadCase(expertsCase{mixture(1, 2), kernels.MXFP4, 2880, 5760, true, true}, 9),
	spreadCase(expertsCase{mixture(2, 2), kernels.MXFP4, 2880, 2880, true, false}, 45),
	spreadCase(expertsCase{mixture(8, 128), kernels.Plain, 72, 136, false, true}, 2100),
	spreadCase(expertsCase{mixture(4, 32), kernels.NF4, 128, 136, true, false}, 2100),
	spreadCase(expertsCase{mixture(kernels.MaxActive, kernels.MaxExperts), kernels.MXFP4, 32, 40, true, true}, 130),
	groupsCase("long-groups", kernels.Plain, 255, 256, 257, 0, 1025),
}

func routedCases(size Size) []routedCase {
	return sized(size, []routedCase{
		spreadCase(expertsCase{mixture(1, 1), kernels.Plain, 8, 8, false, true}, 1),
		spreadCase(expertsCase{mixture(4, 35), kernels.Plain, 40, 24, true, true}, 1),
		spreadCase(expertsCase{mixture(3, 3), kernels.Plain, 328, 136, true, false}, 5),
		spreadCase(expertsCase{mixture(2, 7), kernels.Plain, 72, 40, false, true}, 45, 0, 3, 6),
		spreadCase(expertsCase{mixture(2, 5), kernels.NF4, 320, 72, false, true}, 3),
		spreadCase(expertsCase{mixture(2, 3), kernels.NF4, 128, 136, true, false}, 45, 1),
		spreadCase(expertsCase{mixture(2, 5), kernels.MXFP4, 288, 72, true, false}, 3),
		spreadCase(expertsCase{mixture(2, 3), kernels.MXFP4, 96, 136, true, true}, 50, 1),
		groupsCase("one-expert", kernels.MXFP4, 0, 200, 0),
		groupsCase("tile-edges", kernels.Plain, 1, 15, 16, 17, 0, 33, 63, 64, 65, 129),
	}, realExperts)
}

func expertsChecks(size Size) []Check {
	var checks []Check
	adapted := adapterCase{rank: 16}
	for i, c := range routedCases(size) {
		a := adapterCase{rank: []int{16, 16, 48}[i%3]}
		checks = append(checks,
			newCheck(fmt.Sprint("ExpertLinear/", c), func(r *rig) {
				all := c.routes(r, c.Mixture)
				checkExpertLinear(r, r.newExperts(c.expertsCase, a), all, []run{{len(all) / c.Active, 0}})
			}),
			newCheck(fmt.Sprint("ExpertLinearBackward/", c), func(r *rig) { checkExpertLinearBackward(r, c, a, true) }),
		)
	}
	small := spreadCase(expertsCase{mixture(2, 5), kernels.Plain, 40, 24, true, true}, 60, 2)
	withRuns := func(runs []run, adapters ...adapterCase) func(*rig) {
		return func(r *rig) {
			checkExpertLinear(r, r.newExperts(small.expertsCase, adapters...), small.routes(r, small.Mixture), runs)
		}
	}
	checks = append(checks,
		newCheck("ExpertLinear/mixed-adapters", withRuns(window(mixedRuns, 0, 60), mixedAdapters...)),
		newCheck("ExpertLinear/no-adapter", withRuns([]run{{60, none}}, adapted)),
		newCheck("ExpertLinear/no-site", withRuns([]run{{60, none}})),
		newCheck("ExpertLinearBackward/no-dx", func(r *rig) { checkExpertLinearBackward(r, small, adapted, false) }),
		newCheck("ExpertLinearBackward/not-adapted", func(r *rig) {
			checkExpertLinearBackward(r, small, adapterCase{16, []int{0}}, true)
		}),
		repeatCheck("ExpertLinearBackward", func(r *rig) { checkExpertLinearBackward(r, small, adapted, true) }),
	)
	return append(checks, expertsEquality(size)...)
}

// applyExperts loads f, follows the routes and runs ExpertLinear.
func (r *rig) applyExperts(e experts, x kernels.Tensor, all routes, f *kernels.Forest, plan kernels.Plan) (dst, u kernels.Tensor) {
	plan.Load(f)
	r.follow(all, e.Mixture, plan)
	dst = r.output(x.Rows, e.Active*e.outputs)
	if f.Rank() > 0 {
		u = r.output(x.Rows, e.Active*f.Rank())
	}
	r.ExpertLinear(dst, u, x, e.device, plan)
	return dst, u
}

func checkExpertLinear(r *rig, e experts, all routes, runs []run) {
	x := r.activations(len(all)/e.Active, e.inputWidth())
	f := r.adaptedForest(runs, e.adaptersOf(0))
	dst, u := r.applyExperts(e, r.input(x), all, f, r.expertsPlan(e, true, f))
	got, gotU := r.read(dst), (*mat.Dense)(nil)
	if !u.Absent() {
		gotU = r.read(u)
	}
	first := 0
	for _, segment := range runs {
		end := first + segment.rows*e.Active
		for expert, w := range e.weights {
			slots := all.slotsOf(expert, first, end)
			if len(slots) == 0 {
				continue
			}
			where := fmt.Sprintf(" of expert %d from row %d", expert, slots[0]/e.Active)
			own := e.inputRows(x, slots)
			want := baseLinear(own, w.values, e.biasOf(expert))
			if segment.adapter != none {
				e.adapters[segment.adapter][expert].forward(want, own, r.settleSlots("u"+where, e.slotRows(gotU, slots)))
			}
			r.expectValues("dst"+where, e.slotRows(got, slots), r.dtype, want)
		}
		first = end
	}
}

// settleSlots compares the columns of got that the adapter uses.
func (r *rig) settleSlots(name string, got *mat.Dense) settle {
	return func(_ adaptedPart, want estimate) *mat.Dense {
		used := colsOf(got, 0, shapeOf(want.value).cols)
		r.expectValues(name, used, r.dtype, want)
		return used
	}
}

func checkExpertLinearBackward(r *rig, c routedCase, a adapterCase, withDX bool) {
	e, all := r.newExperts(c.expertsCase, a), c.routes(r, c.Mixture)
	rows := len(all) / c.Active
	x, dy, u := r.activations(rows, c.inputWidth()), r.activations(rows, c.Active*c.outputs), r.activations(rows, c.Active*a.rank)
	if len(a.missing) > 0 {
		u.Scale(math.NaN(), u)
	}
	f := r.adaptedForest([]run{{rows, 0}}, e.adaptersOf(0))
	before := r.random(kernels.F32, 1, f.Adapters[0].Weights.Cols, 1)
	dx, grad, du := absent, r.denseInout(before), r.output(rows, c.Active*a.rank)
	if withDX {
		dx = r.output(rows, c.Active*c.inputs)
	}
	plan := r.expertsPlan(e, false, f)
	plan.Load(f)
	r.follow(all, c.Mixture, plan)
	r.ExpertLinearBackward(dx, grad, du, r.input(dy), r.input(u), r.input(x), e.device, plan)

	gotDX, gotDU, gotGrad := (*mat.Dense)(nil), r.read(du), r.read(grad)
	if withDX {
		gotDX = r.read(dx)
	}
	wantGrad := within(before, sumError(rows))
	for expert, own := range e.adapters[0] {
		where, slots := fmt.Sprint(" of expert ", expert), all.slotsOf(expert, 0, len(all))
		if len(slots) == 0 {
			for _, p := range own.parts {
				size := a.rank * (c.inputs + c.outputs)
				requireSameBits("grad"+where+", which is empty", colsOf(gotGrad, p.offset, size), colsOf(before, p.offset, size))
			}
			continue
		}
		ownDY := c.slotRows(dy, slots)
		wantDX := product(1, ownDY, e.weights[expert].values)
		own.backward(wantDX, wantGrad, ownDY, c.slotRows(u, slots), c.inputRows(x, slots), r.settleSlots("du"+where, c.slotRows(gotDU, slots)))
		if withDX {
			r.expectValues("dx"+where, c.slotRows(gotDX, slots), r.dtype, wantDX)
		}
	}
	r.expectValues("grad", gotGrad, kernels.F32, wantGrad)
}
