package cuda

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
)

// fillMatrix sets w to small random weights, which do not depend on where it lies.
func fillMatrix(b *backend, w kernels.Matrix, seed byte) {
	random := rand.NewChaCha8([32]byte{seed})
	small := func(size int) []byte { // as the top of a float or as an exponent, each byte gives a small number
		data := make([]byte, size)
		for i := range data {
			data[i] = 0x38 + byte(random.Uint64()%8)
		}
		return data
	}
	if w.Format == kernels.Plain {
		b.UploadMatrix(w, 0, small(w.Rows*w.Cols*kernels.BF16.Size()))
		return
	}
	l := layoutOf(w.Format, w.Cols)
	b.UploadPacked(w, 0, small(w.Rows*l.codes), small(w.Rows*l.scales))
}

// newStack returns count random matrices, with a gap of so many bytes after each.
func newStack(t *testing.T, b *backend, f kernels.Format, count, rows, cols, gap int) kernels.Stack {
	size := b.MatrixBytes(f, rows, cols)
	s := kernels.Stack{First: kernels.Matrix{Buf: kernels.Buffer{Size: size + gap}, Rows: rows, Cols: cols, Format: f}, Count: count}
	s.First.Buf.Addr = alloc(t, b, (count-1)*s.Stride()+size).Addr
	for i := range count {
		fillMatrix(b, s.At(i), byte(i))
	}
	return s
}

// routed is a forest whose rows have been routed.
type routed struct {
	plan                     *plan
	choices, weights, logits kernels.Tensor
}

// newRouted sends row i to the experts from first(i) on. adapters has one adapter for all rows, or none.
func newRouted(t *testing.T, b *backend, m kernels.Mixture, rows int, first func(row int) int, adapters ...kernels.Adapter) routed {
	l := smallLimits()
	l.Mixture, l.Rows, l.Width, l.Adapters, l.Rank = m, rows, 4096, 1, 32
	r := routed{
		plan:    newPlan(t, b, l),
		choices: blank(t, b, kernels.I32, rows, m.Active),
		weights: blank(t, b, kernels.F32, rows, m.Active),
	}
	f := &kernels.Forest{Segments: []kernels.Segment{root(0, rows)}, Adapters: adapters}
	f.Segments[0].Adapter = len(adapters) - 1
	r.plan.Load(f)

	stride := kernels.RoundUp(m.Experts, kernels.Align)
	logits := make([]float32, rows*stride)
	for row := range rows {
		for slot := range m.Active {
			logits[row*stride+(first(row)+slot)%m.Experts] = float32(m.Active - slot)
		}
	}
	padded := blank(t, b, kernels.F32, rows, stride)
	b.Upload(padded.Buffer(), kernels.Bytes(logits))
	r.logits = padded.SliceCols(0, m.Experts)
	b.Route(r.choices, r.weights, r.logits, true, r.plan)
	return r
}

func TestBitsOfExpertsPastTwoGiB(t *testing.T) {
	onEachDevice(t, func(t *testing.T, b *backend) {
		const rows, size, experts = 3, 64, 3
		r := newRouted(t, b, kernels.Mixture{Experts: experts, Active: 1}, rows, func(row int) int { return row })
		x, none := randomTensor(t, b, rows, size), kernels.Tensor{}
		results := func(f kernels.Format, gap int) []byte {
			e := kernels.Experts{Weights: newStack(t, b, f, experts, size, size, gap)}
			y, dx := blank(t, b, kernels.BF16, rows, size), blank(t, b, kernels.BF16, rows, size)
			b.ExpertLinear(y, none, x, e, r.plan)
			b.ExpertLinearBackward(dx, none, none, x, none, none, e, r.plan)
			defer b.Free(e.Weights.First.Buf)
			return slices.Concat(download(t, b, y.Buffer()), download(t, b, dx.Buffer()))
		}
		for _, f := range []kernels.Format{kernels.Plain, kernels.NF4} {
			if !bytes.Equal(results(f, 1<<30), results(f, 0)) {
				t.Errorf("%v: experts that are far apart give other results", f)
			}
		}
	})
}

// An earlier forest's grouping would name rows that this one lacks.
func TestExpertsWithoutARoutePanic(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	const size = 64
	r := newRouted(t, b, kernels.Mixture{Experts: 2, Active: 1}, 3, func(row int) int { return row })
	e := kernels.Experts{Weights: newStack(t, b, kernels.Plain, 2, size, size, 0)}
	x, y, none := randomTensor(t, b, 1, size), blank(t, b, kernels.BF16, 1, size), kernels.Tensor{}
	r.plan.Load(decodeForest(0))
	requirePanic(t, "since the last Load", func() { b.ExpertLinear(y, none, x, e, r.plan) })
	requirePanic(t, "since the last Load", func() { b.ExpertLinearBackward(y, none, none, x, none, none, e, r.plan) })
}

// runPacked goes forward through every tile, and backward.
func runPacked(t *testing.T, b *backend) {
	const rows, inputs, outputs = 128, 512, 128
	l := kernels.Linear{Weight: newStack(t, b, kernels.NF4, 1, outputs, inputs, 0).First}
	x, y, none := randomTensor(t, b, rows, inputs), blank(t, b, kernels.BF16, rows, outputs), kernels.Tensor{}
	for _, b.device.Processors = range []int{1, 4, 16, 1000} {
		b.Linear(y, none, x, l, nil)
	}
	b.LinearBackward(x, none, none, y, none, none, l, nil)
}

// runExperts goes through a sparse MLP's ops, with two experts that take all rows.
func runExperts(t *testing.T, b *backend, f kernels.Format, rows int) {
	const inputs, outputs, rank = 256, 128, 32
	m := kernels.Mixture{Experts: 8, Active: 2}
	offsets := blank(t, b, kernels.I32, 1, kernels.MaxParts)
	b.Upload(offsets.Buffer(), kernels.Bytes([]int32{0, -1, -1}))
	adapter := kernels.Adapter{Weights: randomTensor(t, b, 1, m.Experts*rank*(inputs+outputs)), Offsets: offsets, Rank: rank, Scale: 1}
	r := newRouted(t, b, m, rows, func(int) int { return 0 }, adapter)
	e := kernels.Experts{
		Weights: newStack(t, b, f, m.Experts, outputs, inputs, 0),
		Site:    kernels.Site{Widths: [kernels.MaxParts]int{outputs}},
	}
	slots := func(width int) kernels.Tensor { return blank(t, b, kernels.BF16, rows, m.Active*width) }
	x, y, u, sum := randomTensor(t, b, rows, inputs), slots(outputs), slots(rank), blank(t, b, kernels.BF16, rows, outputs)
	b.ExpertLinear(y, u, x, e, r.plan)
	b.Combine(sum, y, r.weights)
	if expertTile(m, rows) == mediumTile() { // the backward kernels are the same for all
		dweights := blank(t, b, kernels.F32, rows, m.Active)
		b.CombineBackward(y, dweights, sum, y, r.weights)
		b.ExpertLinearBackward(slots(inputs), zeros(t, b, kernels.F32, 1, adapter.Weights.Cols), slots(rank), y, u, x, e, r.plan)
		b.RouteBackward(blank(t, b, kernels.BF16, rows, m.Experts), dweights, r.choices, r.logits, true, r.plan)
	}
}

func TestTrafficOfADecodeStepsExperts(t *testing.T) {
	emulator.Use(t)
	b := open(t)
	const rows, inputs, outputs, chosen = 2, 1024, 64, 5 // the rows have three of their four experts in common
	m := kernels.Mixture{Experts: 32, Active: 4}
	r := newRouted(t, b, m, rows, func(row int) int { return 7 + row })
	x, y := randomTensor(t, b, rows, inputs), blank(t, b, kernels.BF16, rows, m.Active*outputs)
	for _, f := range []kernels.Format{kernels.Plain, kernels.NF4, kernels.MXFP4} {
		e := kernels.Experts{Weights: newStack(t, b, f, m.Experts, outputs, inputs, 0)}
		read := int64(0)
		for _, kernel := range countTraffic(t, b, func() { b.ExpertLinear(y, kernels.Tensor{}, x, e, r.plan) }) {
			read += kernel.GlobalReads.Bytes
		}
		// Each column of tiles reads its slots' inputs.
		read -= int64(outputs / thinTile().cols * m.Active * x.Buffer().Size)
		got := float64(read) / float64(e.Weights.First.Buf.Size)
		t.Logf("%v: %.3f experts' worth of bytes read", f, got)
		if got < chosen || got > 1.01*chosen {
			t.Errorf("want %d, and a little for the grouping", chosen)
		}
	}
}
