package kerneltest

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/mat"

	"lockstep/kernels"
)

// linearCase outlines a fused matmul with its adapters.
type linearCase struct {
	inputs   int
	parts    widths
	bias     bool
	adapters []adapterCase
}

func (c linearCase) outputs() int { return c.parts[0] + c.parts[1] + c.parts[2] }

// trainingCase is a matmul whose rows all have one adapter.
type trainingCase struct {
	rows    int
	inputs  int
	parts   widths
	adapter adapterCase
}

func (c trainingCase) String() string {
	name := fmt.Sprintf("%dx%dx%d-rank%d", c.rows, c.inputs, c.linear().outputs(), c.adapter.rank)
	if len(c.adapter.missing) > 0 {
		name += "-partial"
	}
	return name
}

func (c trainingCase) linear() linearCase {
	return linearCase{c.inputs, c.parts, c.parts[2] > 0, []adapterCase{c.adapter}}
}

func trainingCases(size Size) []trainingCase {
	return sized(size, []trainingCase{
		{1, 8, widths{8}, adapterCase{rank: 16}},
		{1, 200, widths{136, 40, 40}, adapterCase{rank: 16}},
		{5, 1096, widths{72, 72}, adapterCase{rank: 32}},
		{13, 72, widths{24, 8, 8}, adapterCase{rank: 144}},
		{23, 40, widths{56, 56}, adapterCase{16, []int{0, 1}}},
		{41, 136, widths{128, 64, 64}, adapterCase{48, []int{1}}},
		{70, 328, widths{200}, adapterCase{rank: 16}},
		{133, 104, widths{88, 88}, adapterCase{32, []int{0}}},
		{300, 72, widths{72, 24, 40}, adapterCase{rank: 16}},
		{531, 24, widths{40}, adapterCase{rank: 16}},
	}, []trainingCase{
		{257, 576, widths{576, 192, 192}, adapterCase{rank: 16}},
		{64, 1024, widths{2048, 1024, 1024}, adapterCase{rank: 32}},
		{130, 1024, widths{3072, 3072}, adapterCase{rank: 64}},
		{16, 3072, widths{1024}, adapterCase{rank: 256}},
		{33, 4096, widths{4096, 1024, 1024}, adapterCase{32, []int{1}}},
		{7, 12288, widths{1024}, adapterCase{rank: 32}},
		{2100, 264, widths{1032, 1032}, adapterCase{rank: 48}},
		{4200, 136, widths{264}, adapterCase{rank: 16}},
		{1700, 1032, widths{72, 40}, adapterCase{rank: 32}}, // enough of dx to fill a large card
	})
}

// mixedAdapters differ in rank and in the parts that they adapt.
var mixedAdapters = []adapterCase{{rank: 16}, {48, []int{1}}, {32, []int{0, 2}}}

// mixedRuns add up to batchRows.
var mixedRuns = []run{
	{1, 0}, {1, none}, {1, 1}, {1, 2}, {1, 0}, {3, 1}, {45, 0}, {30, none}, {7, 2}, {70, 0}, {137, 1}, {2, none}, {1, 2},
}

func linearChecks(size Size) []Check {
	var checks []Check
	for _, c := range trainingCases(size) {
		checks = append(checks,
			newCheck(fmt.Sprint("Linear/", c), func(r *rig) { checkLinear(r, r.newLayer(c.linear()), []run{{c.rows, 0}}) }),
			newCheck(fmt.Sprint("LinearBackward/", c), func(r *rig) { checkLinearBackward(r, r.newLayer(c.linear()), c, true) }),
		)
	}
	mixed := linearCase{136, widths{72, 24, 40}, true, mixedAdapters}
	for _, rows := range []int{7, 60, batchRows} {
		name := fmt.Sprint("Linear/mixed-adapters/", rows)
		checks = append(checks, newCheck(name, func(r *rig) { checkLinear(r, r.newLayer(mixed), window(mixedRuns, 0, rows)) }))
	}
	for _, c := range sized(size,
		[]linearCase{{584, widths{40, 16, 16}, true, mixedAdapters}},
		[]linearCase{{1024, widths{2048, 1024, 1024}, false, mixedAdapters}, {12288, widths{264}, false, mixedAdapters}},
	) {
		name := fmt.Sprintf("Linear/bits/any-batch/%dx%d", c.inputs, c.outputs())
		checks = append(checks, newCheck(name, func(r *rig) { checkLinearInAnyBatch(r, r.newLayer(c)) }))
	}
	small := trainingCase{150, 72, widths{40, 24, 24}, adapterCase{rank: 32}}
	checks = append(checks,
		newCheck("Linear/no-adapter", func(r *rig) { checkLinear(r, r.newLayer(mixed), []run{{19, none}}) }),
		newCheck("LinearBackward/no-dx", func(r *rig) { checkLinearBackward(r, r.newLayer(small.linear()), small, false) }),
		repeatCheck("LinearBackward", func(r *rig) { checkLinearBackward(r, r.newLayer(small.linear()), small, true) }),
	)
	return append(checks, headChecks(size)...)
}

// layer is a linearCase with its weights, for the oracle and for the back end.
type layer struct {
	linearCase
	weight, bias *mat.Dense
	adapters     []adapter
	device       kernels.Linear
}

func (r *rig) newLayer(c linearCase) layer { return r.newPackedLayer(c, kernels.Plain) }

func (r *rig) newPackedLayer(c linearCase, f kernels.Format) layer {
	w := r.newWeight(f, c.outputs(), c.inputs)
	l := layer{linearCase: c, weight: w.values}
	if c.bias {
		l.bias = r.random(kernels.F32, 1, c.outputs(), 1)
	}
	for _, a := range c.adapters {
		l.adapters = append(l.adapters, r.newAdapter(a, c.inputs, c.parts))
	}
	l.device = kernels.Linear{Weight: r.stack(w).First, Bias: r.denseInput(kernels.F32, l.bias)}
	if len(c.adapters) > 0 {
		l.device.Site = kernels.Site{Index: adaptedSite, Widths: c.parts}
	}
	return l
}

// apply runs Linear, and returns its outputs and the forest's rank.
func (r *rig) apply(l layer, x kernels.Tensor, runs []run) (dst, u kernels.Tensor, rank int) {
	f := r.adaptedForest(runs, l.adapters)
	dst = r.output(x.Rows, l.outputs())
	if f.Rank() > 0 {
		u = r.output(x.Rows, l.device.Site.Parts()*f.Rank())
	}
	r.Linear(dst, u, x, l.device, r.load(f, smallHeads, max(l.inputs, l.outputs())))
	return dst, u, f.Rank()
}

func checkLinear(r *rig, l layer, runs []run) {
	rows := 0
	for _, segment := range runs {
		rows += segment.rows
	}
	x := r.activations(rows, l.inputs)
	dst, u, rank := r.apply(l, r.input(x), runs)

	want := baseLinear(x, l.weight, l.bias)
	first := 0
	for _, segment := range runs {
		if segment.adapter != none {
			a := l.adapters[segment.adapter]
			a.forward(want.rows(first, segment.rows), rowsOf(x, first, segment.rows), func(p adaptedPart, want estimate) *mat.Dense {
				name := fmt.Sprintf("u of part %d from row %d", p.index, first)
				return r.expect(name, u.SliceRows(first, segment.rows).SliceCols(p.index*rank, a.rank), want)
			})
		}
		first += segment.rows
	}
	r.expect("dst", dst, want)
}

// checkLinearInAnyBatch also varies the forest's rank, since each window lists only its own adapters.
func checkLinearInAnyBatch(r *rig, l layer) {
	x := r.input(r.activations(batchRows, l.inputs))
	requireAnyBatch(func(first, count int) *mat.Dense {
		dst, _, _ := r.apply(l, x.SliceRows(first, count), window(mixedRuns, first, count))
		return r.read(dst)
	})
}

func checkLinearBackward(r *rig, l layer, c trainingCase, withDX bool) {
	a := l.adapters[0]
	x, dy := r.activations(c.rows, c.inputs), r.activations(c.rows, l.outputs())
	u := r.activations(c.rows, l.device.Site.Parts()*a.rank)
	for _, part := range c.adapter.missing {
		undefined := colsOf(u, part*a.rank, a.rank)
		undefined.Scale(math.NaN(), undefined)
	}
	before := r.random(kernels.F32, 1, a.device.Weights.Cols, 1)
	dx, grad, du := absent, r.denseInout(before), r.output(c.rows, shapeOf(u).cols)
	if withDX {
		dx = r.output(c.rows, c.inputs)
	}
	plan := r.load(r.adaptedForest([]run{{c.rows, 0}}, l.adapters), smallHeads, max(c.inputs, l.outputs()))
	r.LinearBackward(dx, grad, du, r.input(dy), r.input(u), r.input(x), l.device, plan)

	wantDX, wantGrad := product(1, dy, l.weight), within(before, sumError(c.rows))
	a.backward(wantDX, wantGrad, dy, u, x, func(p adaptedPart, want estimate) *mat.Dense {
		return r.expect(fmt.Sprint("du of part ", p.index), du.SliceCols(p.index*a.rank, a.rank), want)
	})
	if withDX {
		r.expect("dx", dx, wantDX)
	}
	r.expect("grad", grad, wantGrad)
}
