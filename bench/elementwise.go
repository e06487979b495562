package bench

import (
	"fmt"
	"math"

	"gonum.org/v1/gonum/floats"

	"lockstep/kernels"
	"lockstep/model"
)

// normWeight returns a norm's weights, on the host and on the device.
func (s *session) normWeight(cols int) ([]float64, kernels.Tensor) {
	p := s.pattern(cols, 1)
	return p.row(0), s.upload(kernels.F32, 1, cols, p.bytes(kernels.F32, 1))
}

func inverseRMS(x []float64, eps float32) float64 {
	return 1 / math.Sqrt(floats.Dot(x, x)/float64(len(x))+float64(eps))
}

// terms returns the sum of a few values.
func terms(values ...float64) (t sum) {
	for _, value := range values {
		t.add(value)
	}
	return t
}

func benchNorm(s *session, c model.Config, rows int) {
	if !s.wants("AddNorm", "AddNormBackward") {
		return
	}
	shape := fmt.Sprint("width ", c.Hidden)
	hostX, x := s.activations(rows, c.Hidden)
	hostDelta, delta := s.activations(rows, c.Hidden)
	hostWeight, weight := s.normWeight(c.Hidden)
	dst, total := s.tensor(s.dtype, rows, c.Hidden), s.tensor(s.dtype, rows, c.Hidden)
	s.measure(work{
		op: "AddNorm", shape: shape, rows: rows, flops: 5 * rows * c.Hidden, bytes: bytesOf(x, delta, dst, total), copies: true,
		run: func(int) { s.device.AddNorm(dst, total, x, delta, weight, c.Eps) },
		check: func() {
			s.probe(rows, c.Hidden, func(row, col int) {
				s.expect("sum", total, row, col, terms(hostX.row(row)[col], hostDelta.row(row)[col]))
				rounded := s.read(total.SliceRows(row, 1))
				s.expect("dst", dst, row, col, terms(rounded[col]*inverseRMS(rounded, c.Eps)*hostWeight[col]))
			})
		},
	})
	if !s.ok() || rows < minTrainingRows {
		return
	}
	dsum, hostDDst, ddst := total, hostDelta, delta
	s.device.Zero(dsum)
	s.measure(work{
		op: "AddNormBackward", shape: shape, rows: rows, flops: 9 * rows * c.Hidden, bytes: bytesOf(x, ddst, dsum, dsum), copies: true,
		run: func(int) { s.device.AddNormBackward(dsum, ddst, x, weight, c.Eps) },
		check: func() {
			s.probe(rows, c.Hidden, func(row, col int) {
				input, g := hostX.row(row), hostDDst.row(row)
				floats.Mul(g, hostWeight)
				r := inverseRMS(input, c.Eps)
				want := dot(-input[col]*r*r*r/float64(c.Hidden), g, input)
				want.add(r * g[col])
				s.expect("dsum", dsum, row, col, want)
			})
		},
	})
}

// benchRope times one sequence. Its table is random, which costs the same as real angles.
func benchRope(s *session, c model.Config, rows int) {
	if !s.wants("RopeStore") {
		return
	}
	h := c.Heads
	b := newAttentionBench(s, h, 1, rows)
	hostTable := s.pattern(h.Dim, 0.7)
	rope := kernels.Rope{Table: s.upload(kernels.F32, rows, h.Dim, hostTable.bytes(kernels.F32, rows)), Eps: c.Eps}
	var hostNorm []float64
	if c.QKNorm {
		hostNorm, rope.QueryNorm = s.normWeight(h.Dim)
		rope.KeyNorm = rope.QueryNorm
	}
	pages := s.tensor(s.dtype, kernels.PagesFor(rows), h.PageWidth())
	if !s.ok() {
		return
	}
	b.store(0)
	turned, half := h.QueryWidth()+h.KVWidth(), h.Dim/2
	s.measure(work{
		op: "RopeStore", shape: b.shape("heads"), rows: rows, flops: 7 * rows * turned, copies: true,
		bytes: bytesOf(b.qkv, b.rotated, rope.Table) + rows*2*h.KVWidth()*s.dtype.Size(),
		run:   func(int) { s.device.RopeStore(b.rotated, pages, b.qkv, rope, b.plan) },
		check: func() {
			s.probe(rows, turned, func(row, col int) {
				head, angles, i := b.headAt(b.host, row, col), hostTable.row(row), col%half
				if c.QKNorm {
					floats.Scale(inverseRMS(head, c.Eps), head)
					floats.Mul(head, hostNorm)
				}
				cos, sin := angles[i], angles[half+i]
				want := terms(head[i]*cos, -head[half+i]*sin)
				if col%h.Dim >= half {
					want = terms(head[half+i]*cos, head[i]*sin)
				}
				s.expect("dst", b.rotated, row, col, want)
			})
		},
	})
}

func benchSwiGLU(s *session, width, rows int) {
	if !s.wants("SwiGLU", "SwiGLUBackward") {
		return
	}
	shape := fmt.Sprint("width ", width)
	host, gateUp := s.activations(rows, 2*width)
	operands := func(row, col int) (gate, sigmoid, up float64) {
		values := host.row(row)
		return values[col], 1 / (1 + math.Exp(-values[col])), values[width+col]
	}
	dst := s.tensor(s.dtype, rows, width)
	s.measure(work{
		op: "SwiGLU", shape: shape, rows: rows, flops: 5 * rows * width, bytes: bytesOf(gateUp, dst), copies: true,
		run: func(int) { s.device.SwiGLU(dst, gateUp, kernels.Gate{}) },
		check: func() {
			s.probe(rows, width, func(row, col int) {
				gate, sigmoid, up := operands(row, col)
				s.expect("dst", dst, row, col, terms(gate*sigmoid*up))
			})
		},
	})
	if rows < minTrainingRows {
		return
	}
	hostDDst, ddst := s.activations(rows, width)
	dgateUp := s.tensor(s.dtype, rows, 2*width)
	s.measure(work{
		op: "SwiGLUBackward", shape: shape, rows: rows, flops: 10 * rows * width, bytes: bytesOf(gateUp, ddst, dgateUp), copies: true,
		run: func(int) { s.device.SwiGLUBackward(dgateUp, ddst, gateUp, kernels.Gate{}) },
		check: func() {
			s.probe(rows, width, func(row, col int) {
				gate, sigmoid, up := operands(row, col)
				d := hostDDst.row(row)[col] * sigmoid
				s.expect("dgate", dgateUp, row, col, terms(d*up, d*up*gate*(1-sigmoid)))
				s.expect("dup", dgateUp, row, width+col, terms(d*gate))
			})
		},
	})
}
