package cpu

import (
	"slices"
	"testing"

	"lockstep/kernels"
)

// The sizes are just past a block of panels, a slice of the sum, and the ranks and rows that a gradient stages at
// a time. One row decodes in registers, and so do 13 on AVX-512, in two strips. The case past a block of rows is
// narrow, since this test also runs under qemu.
func TestExpertsAcrossCacheBlocks(t *testing.T) {
	for _, set := range instructionSets {
		t.Run(set, func(t *testing.T) {
			f := newFixture(t, Options{Threads: 3, Instructions: set})
			for _, rows := range []int{1, 13, 33} {
				checkExperts(f, rows, 288, 392, 80)
			}
			checkExperts(f, 505, 288, 40, 16)
		})
	}
}

// checkExperts compares experts in bf16 and MXFP4 with dense matmuls in bf16. All logits tie, so each expert has
// the same slot in every row.
func checkExperts(f fixture, rows, inputs, outputs, rank int) {
	m, site := kernels.Mixture{Experts: 2, Active: 2}, kernels.Site{Widths: [...]int{outputs, 0, 0}}
	zeros := func(rows, cols int) kernels.Tensor { return f.tensor(kernels.F32, rows, cols) }
	plain, packed := f.equalStacks(m.Experts, outputs, inputs)
	adapter := f.expertAdapter(m, inputs, outputs, rank)
	x, dy := f.integers(rows, m.Active*inputs), f.integers(rows, m.Active*outputs)
	u, du := zeros(rows, m.Active*rank), zeros(rows, m.Active*rank)

	wantY, wantDx, wantGrad := zeros(rows, dy.Cols), zeros(rows, x.Cols), zeros(1, adapter.Weights.Cols)
	for expert := range m.Experts {
		own := func(t kernels.Tensor) kernels.Tensor { return t.SliceCols(expert*t.Cols/m.Experts, t.Cols/m.Experts) }
		a := adapter
		a.Weights = own(a.Weights)
		l, p := kernels.Linear{Weight: plain.At(expert), Site: site}, f.plan(smolHeads, sequence(rows, a))
		f.Linear(own(wantY), own(u), own(x), l, p)
		f.LinearBackward(own(wantDx), own(wantGrad), own(du), own(dy), own(u), own(x), l, p)
	}

	p := f.sparsePlan(smolHeads, m, sequence(rows, adapter))
	f.Route(f.tensor(kernels.I32, rows, m.Active), zeros(rows, m.Active), zeros(rows, m.Experts), true, p)
	for _, weights := range []kernels.Stack{plain, packed} {
		e := kernels.Experts{Weights: weights, Site: site}
		y, dx, grad := f.integers(rows, dy.Cols), f.integers(rows, x.Cols), zeros(1, wantGrad.Cols)
		u, du := f.integers(rows, u.Cols), f.integers(rows, u.Cols)
		f.ExpertLinear(y, u, x, e, p)
		f.ExpertLinearBackward(dx, grad, du, dy, u, x, e, p)
		for name, pair := range map[string][2]kernels.Tensor{"y": {y, wantY}, "dx": {dx, wantDx}, "grad": {grad, wantGrad}} {
			if !slices.Equal(values(pair[0]), values(pair[1])) {
				f.Errorf("%s is wrong for %d rows in %v", name, rows, weights.First.Format)
			}
		}
	}
}

// equalStacks returns the same random matrices in bf16 and in MXFP4.
func (f fixture) equalStacks(count, rows, cols int) (plain, packed kernels.Stack) {
	plain, packed = f.stack(kernels.Plain, count, rows, cols), f.stack(kernels.MXFP4, count, rows, cols)
	levels := kernels.MXFP4.Levels()
	for i := range count {
		codes, scales := f.randomCodes(kernels.MXFP4, rows*cols)
		var decoded []uint16
		for _, pair := range codes {
			decoded = append(decoded, kernels.ToBF16(levels[pair&15]), kernels.ToBF16(levels[pair>>4]))
		}
		f.UploadPacked(packed.At(i), 0, codes, scales)
		f.UploadMatrix(plain.At(i), 0, kernels.Bytes(decoded))
	}
	return plain, packed
}

func TestPackedMatricesTakeNoMoreThanTheirBits(t *testing.T) {
	const rows, cols = 5760, 2880
	b := open(t, Options{Threads: 1})
	for format, want := range map[kernels.Format]float64{kernels.NF4: 4.5, kernels.MXFP4: 4.25} {
		if got := 8 * float64(b.MatrixBytes(format, rows, cols)) / (rows * cols); got != want {
			t.Errorf("%v takes %v bits a weight, want %v", format, got, want)
		}
	}
}

func TestExpertAndPackedMistakesPanic(t *testing.T) {
	const width = 32
	f, m := newFixture(t, Options{}), kernels.Mixture{Experts: 3, Active: 2}
	e := kernels.Experts{Weights: f.stack(kernels.MXFP4, m.Experts, width, width), Site: kernels.Site{Widths: [...]int{width, 0, 0}}}
	x, y, u, w := f.integers(1, width), f.integers(1, 2*width), f.integers(1, 32), e.Weights.First
	choices, weights, logits := f.tensor(kernels.I32, 1, 2), f.integers(1, 2), f.logits(1, m)
	routed := func(blocks int) kernels.Plan {
		p := f.sparsePlan(smolHeads, m, sequence(1, f.expertAdapter(kernels.Mixture{Experts: blocks}, width, width, 16)))
		f.Route(choices, weights, logits, true, p)
		return p
	}
	expectPanics(t, map[string]func(){
		"without a Mixture":             func() { f.Route(choices, weights, logits, true, f.plan(smolHeads, sequence(1))) },
		"a Mixture beyond":              func() { f.sparsePlan(smolHeads, kernels.Mixture{Experts: 1, Active: 2}, sequence(1)) },
		"outside its adapter's weights": func() { f.ExpertLinear(y, u, x, e, routed(2)) },
		"ExpertLinear's u":              func() { f.ExpertLinear(y, u.SliceCols(0, 16), x, e, routed(3)) },
		"a matrix for each expert": func() {
			f.ExpertLinear(y, u, x, kernels.Experts{Weights: kernels.Stack{First: w, Count: 2}}, routed(3))
		},
		"since the last Load": func() {
			p := routed(3)
			p.Load(sequence(1))
			f.ExpertLinear(y, u, x, e, p)
		},
		"an expert that does not exist": func() {
			p := routed(3)
			f.Upload(choices.Buffer(), kernels.Bytes([]int32{0, 3}))
			f.RouteBackward(f.logits(1, m), weights, choices, logits, true, p)
		},
		"scales that do not match": func() { f.UploadPacked(w, 0, make([]byte, width), make([]byte, 1)) },
		"rows outside the matrix":  func() { f.UploadPacked(w, width, make([]byte, width/2), make([]byte, 1)) },
		"is packed":                func() { f.UploadMatrix(w, 0, make([]byte, 2*width)) },
	})
}
