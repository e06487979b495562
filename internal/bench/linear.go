package bench

import (
	"fmt"
	"math"
	"slices"

	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

const adapterScale = 2

// adaptedPart is one projection of a fused matmul, with its adapter.
type adaptedPart struct {
	first, offset int // of its outputs, and of its block in the adapter
	a, b          pattern
}

// linearBench is one fused matmul of a model, with operands for its largest batch.
type linearBench struct {
	*session
	shape                 string
	inputs, outputs, rank int
	site                  kernels.Site
	parts                 []adaptedPart
	adapter               kernels.Adapter
	weights               []kernels.Matrix
	plan                  kernels.Plan
	hostW                 frozen
	hostX, hostDY         pattern
	x, u, y, dx, du, dy   kernels.Tensor
	grad                  kernels.Tensor
}

func benchLinear(s *session, c model.Config, name string, site lora.Site, rowCounts []int, rank int) {
	if !s.wants("Linear", "LinearBackward") {
		return
	}
	b := &linearBench{session: s, inputs: site[0].In, rank: rank}
	b.makeAdapter(site)
	b.shape = fmt.Sprintf("%s %dx%d", name, b.inputs, b.outputs)
	rows := slices.Max(rowCounts)
	b.hostW = s.frozen(c.FormatOf(site), b.inputs)
	b.weights = s.matrices(b.hostW, b.outputs)
	b.hostX, b.x = s.activations(rows, b.inputs)
	b.hostDY, b.dy = s.activations(rows, b.outputs)
	b.y, b.dx = s.tensor(s.dtype, rows, b.outputs), s.tensor(s.dtype, rows, b.inputs)
	_, b.u = s.activations(rows, len(site)*rank)
	b.du = s.tensor(s.dtype, rows, len(site)*rank)
	b.grad = s.tensor(kernels.F32, 1, b.adapter.Weights.Cols)
	b.plan = s.plan(kernels.Limits{
		Heads: c.Heads, Width: max(b.inputs, b.outputs), Context: rows, Rows: rows, Segments: 1, Adapters: 1, Rank: rank,
	})
	s.forwardAndBackward(rowCounts, b.forward, b.backward)
}

func (s *session) forwardAndBackward(rowCounts []int, forward, backward func(rows int)) {
	for _, rows := range rowCounts {
		if s.ok() {
			forward(rows)
		}
	}
	for _, rows := range rowCounts {
		if s.ok() && rows >= minTrainingRows {
			backward(rows)
		}
	}
}

func (b *linearBench) makeAdapter(site lora.Site) {
	var data []byte
	offsets := slices.Repeat([]int32{-1}, kernels.MaxParts)
	for i, projection := range site {
		part := adaptedPart{
			first:  b.outputs,
			offset: len(data) / b.dtype.Size(),
			a:      b.pattern(b.inputs, 1/math.Sqrt(float64(b.inputs))),
			b:      b.pattern(projection.Out, 0.1),
		}
		data = slices.Concat(data, part.a.bytes(b.dtype, b.rank), part.b.bytes(b.dtype, b.rank))
		offsets[i], b.site.Widths[i] = int32(part.offset), projection.Out
		b.parts = append(b.parts, part)
		b.outputs += projection.Out
	}
	b.adapter = b.uploadAdapter(data, offsets, b.rank)
}

func (s *session) uploadAdapter(data []byte, offsets []int32, rank int) kernels.Adapter {
	return kernels.Adapter{
		Weights: s.upload(s.dtype, 1, len(data)/s.dtype.Size(), data),
		Offsets: s.upload(kernels.I32, 1, kernels.MaxParts, kernels.Bytes(offsets)),
		Rank:    rank,
		Scale:   adapterScale,
	}
}

// loadAdapted loads one sequence that has the adapter.
func loadAdapted(plan kernels.Plan, a kernels.Adapter, rows int) {
	s := segment(0, rows, 0)
	s.Adapter = 0
	plan.Load(&kernels.Forest{Segments: []kernels.Segment{s}, Adapters: []kernels.Adapter{a}})
}

func (b *linearBench) operands(call int) kernels.Linear {
	return kernels.Linear{Weight: b.weights[call%len(b.weights)], Site: b.site}
}

func (b *linearBench) forward(rows int) {
	loadAdapted(b.plan, b.adapter, rows)
	x, u, y := b.x.SliceRows(0, rows), b.u.SliceRows(0, rows), b.y.SliceRows(0, rows)
	b.measure(work{
		op: "Linear", shape: b.shape, format: b.hostW.format, rows: rows,
		flops: 2 * rows * (b.inputs*b.outputs + b.adapter.Weights.Cols),
		bytes: b.weights[0].Buf.Size + bytesOf(b.adapter.Weights, x, u, y),
		run:   func(call int) { b.device.Linear(y, u, x, b.operands(call), b.plan) },
		check: func() { b.checkForward(rows) },
	})
}

func (b *linearBench) checkForward(rows int) {
	for i, p := range b.parts {
		u := b.u.SliceCols(i*b.rank, b.rank)
		b.probe(rows, b.rank, func(row, r int) {
			b.expect("u", u, row, r, dot(adapterScale, b.hostX.row(row), p.a.row(r)))
		})
		b.probe(rows, p.b.cols, func(row, col int) {
			want := dot(1, b.hostX.row(row), b.hostW.row(p.first+col))
			want.addProducts(1, b.read(u.SliceRows(row, 1)), p.b.column(col, b.rank))
			b.expect("dst", b.y, row, p.first+col, want)
		})
	}
}

// backward takes whatever u holds, since its cost does not depend on that.
func (b *linearBench) backward(rows int) {
	loadAdapted(b.plan, b.adapter, rows)
	b.device.Zero(b.grad)
	x, u := b.x.SliceRows(0, rows), b.u.SliceRows(0, rows)
	dx, du, dy := b.dx.SliceRows(0, rows), b.du.SliceRows(0, rows), b.dy.SliceRows(0, rows)
	b.measure(work{
		op: "LinearBackward", shape: b.shape, format: b.hostW.format, rows: rows,
		flops: 2 * rows * (b.inputs*b.outputs + 2*b.adapter.Weights.Cols),
		bytes: b.weights[0].Buf.Size + bytesOf(b.adapter.Weights, b.grad, x, u, dx, du, dy),
		run:   func(call int) { b.device.LinearBackward(dx, b.grad, du, dy, u, x, b.operands(call), b.plan) },
		check: func() {
			for i := range b.parts {
				b.checkAdapterGradient(i, u.SliceCols(i*b.rank, b.rank), du.SliceCols(i*b.rank, b.rank))
			}
			b.probe(rows, b.inputs, b.checkInputGradient)
		},
	})
}

func (b *linearBench) checkAdapterGradient(part int, u, du kernels.Tensor) {
	p, rows := b.parts[part], u.Rows
	b.probe(rows, b.rank, func(row, r int) {
		b.expect("du", du, row, r, dot(adapterScale, p.b.row(r), b.hostDY.row(row)[p.first:]))
	})
	b.probe(b.rank, b.inputs, func(r, col int) {
		want := dot(1, b.read(du.SliceCols(r, 1)), b.hostX.column(col, rows))
		b.expect("grad", b.grad, 0, p.offset+r*b.inputs+col, want)
	})
	b.probe(b.rank, p.b.cols, func(r, col int) {
		want := dot(1, b.read(u.SliceCols(r, 1)), b.hostDY.column(p.first+col, rows))
		b.expect("grad", b.grad, 0, p.offset+b.rank*b.inputs+r*p.b.cols+col, want)
	})
}

func (b *linearBench) checkInputGradient(row, col int) {
	want := dot(1, b.hostDY.row(row), b.hostW.column(col, b.outputs))
	du := b.read(b.du.SliceRows(row, 1))
	for i, p := range b.parts {
		want.addProducts(1, p.a.column(col, b.rank), du[i*b.rank:])
	}
	b.expect("dx", b.dx, row, col, want)
}
