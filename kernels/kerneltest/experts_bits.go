package kerneltest

import (
	"fmt"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

func expertsEquality(size Size) []Check {
	var checks []Check
	for _, c := range sized(size, []expertsCase{
		{mixture(2, 3), kernels.Plain, 264, 40, true, true},
		{mixture(2, 3), kernels.NF4, 192, 40, false, false},
		{mixture(2, 3), kernels.MXFP4, 160, 40, true, true},
	}, []expertsCase{
		{mixture(8, 9), kernels.Plain, 2048, 1536, false, true},
		{mixture(2, 4), kernels.NF4, 768, 2048, false, false},
		{mixture(2, 3), kernels.MXFP4, 2880, 2880, true, false},
	}) {
		checks = append(checks, newCheck(fmt.Sprint("ExpertLinear/bits/as-linear/", c), func(r *rig) { checkExpertsAgainstLinear(r, c) }))
	}
	for _, c := range sized(size,
		[]expertsCase{{mixture(2, 3), kernels.Plain, 72, 24, true, true}},
		[]expertsCase{{mixture(8, 128), kernels.NF4, 256, 136, false, true}, {mixture(4, 32), kernels.MXFP4, 2880, 72, true, false}},
	) {
		checks = append(checks, newCheck(fmt.Sprint("ExpertLinear/bits/any-batch/", c), func(r *rig) { checkExpertsInAnyBatch(r, c) }))
	}
	return append(checks, newCheck("Capture/bits/experts", checkGraphWithOtherRoutes))
}

// checkExpertsAgainstLinear runs Linear with each expert on all rows, and compares those that chose it.
func checkExpertsAgainstLinear(r *rig, c expertsCase) {
	const rows = 60
	runs := window(mixedRuns, 0, rows)
	e, all, x := r.newExperts(c, mixedAdapters...), r.spread(c.Mixture, rows), r.activations(rows, c.inputWidth())
	f := r.adaptedForest(runs, e.adaptersOf(0))
	dst, _ := r.applyExperts(e, r.input(x), all, f, r.expertsPlan(e, true, f))
	got := r.read(dst)
	for expert := range c.Experts {
		slots, ownRows := all.slotsOf(expert, 0, len(all)), []int{}
		own, inputs := mat.NewDense(rows, c.inputs, nil), c.inputRows(x, slots)
		for i, slot := range slots {
			ownRows = append(ownRows, slot/c.Active)
			own.SetRow(slot/c.Active, inputs.RawRowView(i))
		}
		want, _, _ := r.apply(r.asLayer(e, expert), r.input(own), runs)
		requireSameBits(fmt.Sprintf("expert %d against Linear", expert), c.slotRows(got, slots), gathered(r.read(want), ownRows))
	}
}

// asLayer gives Linear one expert's operands, in the memory that they have.
func (r *rig) asLayer(e experts, expert int) layer {
	l := layer{linearCase: linearCase{inputs: e.inputs, parts: widths{e.outputs}}, adapters: e.adaptersOf(expert)}
	for i, a := range l.adapters {
		l.adapters[i].device.Offsets = r.offsetsOf(a.lowRank)
	}
	l.device = kernels.Linear{Weight: e.device.Weights.At(expert), Bias: e.device.Bias.SliceRows(expert, 1), Site: e.device.Site}
	return l
}

// checkExpertsInAnyBatch keeps one plan, so that most batches find what a larger one has left in it.
func checkExpertsInAnyBatch(r *rig, c expertsCase) {
	e, all := r.newExperts(c, mixedAdapters...), r.spread(c.Mixture, batchRows)
	x := r.input(r.activations(batchRows, c.inputWidth()))
	plan := r.expertsPlan(e, true, r.adaptedForest(mixedRuns, e.adaptersOf(0)))
	requireAnyBatch(func(first, count int) *mat.Dense {
		f := r.adaptedForest(window(mixedRuns, first, count), e.adaptersOf(0))
		dst, _ := r.applyExperts(e, x.SliceRows(first, count), all[first*c.Active:][:count*c.Active], f, plan)
		return r.read(dst)
	})
}

// checkGraphWithOtherRoutes replays a graph on routes, and rows' adapters, other than those it was captured with.
func checkGraphWithOtherRoutes(r *rig) {
	const rows, rank = 6, 32
	c := expertsCase{mixture(2, 5), kernels.MXFP4, 64, 24, true, true}
	e, x := r.newExperts(c, adapterCase{rank: rank}, adapterCase{rank: 16}), r.input(r.activations(rows, c.inputs))
	f := r.adaptedForest([]run{{1, 0}, {1, 1}, {1, none}, {1, 0}, {1, 1}, {1, none}}, e.adaptersOf(0))
	plan, logits := r.expertsPlan(e, true, f), r.denseOutput(kernels.F32, rows, kernels.Align)
	newStep := func() (step func(), dst kernels.Tensor) {
		choices, weights := r.denseOutput(kernels.I32, rows, c.Active), r.denseOutput(kernels.F32, rows, c.Active)
		slots, u, dst := r.output(rows, c.Active*c.outputs), r.output(rows, c.Active*rank), r.output(rows, c.outputs)
		return func() {
			r.Route(choices, weights, logits.SliceCols(0, c.Experts), true, plan)
			r.ExpertLinear(slots, u, x, e.device, plan)
			r.Combine(dst, slots, weights)
		}, dst
	}
	eager, eagerDst := newStep()
	recorded, graphDst := newStep()
	graphs := map[kernels.Shape]kernels.Graph{}
	steps := [][]int{{2, 3, 4}, {}, {0, 1, 2}, {1}} // the idle experts of each
	for i, idle := range steps {
		for row := range f.Segments {
			f.Segments[row].Adapter = (row+i/2)%3 - 1
		}
		key := plan.Load(f)
		r.overwrite(logits, r.spread(c.Mixture, rows, idle...).logits(c.Mixture))
		if graphs[key] == nil {
			graphs[key] = r.capture(recorded)
		}
		graphs[key].Launch()
		eager()
		requireSameBits(fmt.Sprint("the graph at step ", i), r.read(graphDst), r.read(eagerDst))
	}
	if len(graphs) == len(steps) {
		fail("each of %d steps had its own Shape, so no graph was used twice", len(steps))
	}
}

// overwrite sets the first columns of t.
func (r *rig) overwrite(t kernels.Tensor, values *mat.Dense) {
	data := make([]byte, t.Buffer().Size)
	for i := range t.Rows {
		encode(data[i*t.Stride*t.DType.Size():], t.DType, values.RawRowView(i))
	}
	r.Upload(t.Buffer(), data)
}
