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

// activate returns the result of SwiGLU, and its derivatives by gate, in two terms, and by up.
func activate(g kernels.Gate, gate, up float64) (y float64, dgate [2]float64, dup float64) {
	sharpness := 1.0
	if g.Limit > 0 { // which standard normal values do not reach
		sharpness, up = float64(g.Sharpness), up+1
	}
	sigmoid := 1 / (1 + math.Exp(-sharpness*gate))
	return gate * sigmoid * up, [2]float64{sigmoid * up, sigmoid * up * sharpness * gate * (1 - sigmoid)}, gate * sigmoid
}

// benchSwiGLU times the activation of the first layer's MLP. Its tensors have a row per slot.
func benchSwiGLU(s *session, c model.Config, rows int) {
	if !s.wants("SwiGLU", "SwiGLUBackward") {
		return
	}
	g, width, shape := kernels.Gate{}, c.FFN, fmt.Sprint("width ", c.FFN)
	if c.Sparse(0) {
		g, width = kernels.Gate{Slots: c.Mixture.Active, Limit: c.GateLimit, Sharpness: c.GateSharpness}, c.ExpertFFN
		shape = fmt.Sprintf("%d of width %d", g.Slots, width)
	}
	slots := rows * max(g.Slots, 1)
	inRows := func(t kernels.Tensor) kernels.Tensor { return sideBySide(t, rows, slots/rows) }
	host, gateUp := s.activations(slots, 2*width)
	at := func(slot, col int) (float64, [2]float64, float64) {
		return activate(g, host.row(slot)[col], host.row(slot)[width+col])
	}
	dst := s.tensor(s.dtype, slots, width)
	s.measure(work{
		op: "SwiGLU", shape: shape, rows: rows, flops: 5 * slots * width, bytes: bytesOf(gateUp, dst), copies: true,
		run: func(int) { s.device.SwiGLU(inRows(dst), inRows(gateUp), g) },
		check: func() {
			s.probe(slots, width, func(slot, col int) {
				y, _, _ := at(slot, col)
				s.expect("dst", dst, slot, col, terms(y))
			})
		},
	})
	if rows < minTrainingRows {
		return
	}
	hostDDst, ddst := s.activations(slots, width)
	dgateUp := s.tensor(s.dtype, slots, 2*width)
	s.measure(work{
		op: "SwiGLUBackward", shape: shape, rows: rows, flops: 10 * slots * width, bytes: bytesOf(gateUp, ddst, dgateUp), copies: true,
		run: func(int) { s.device.SwiGLUBackward(inRows(dgateUp), inRows(ddst), inRows(gateUp), g) },
		check: func() {
			s.probe(slots, width, func(slot, col int) {
				_, dgate, dup := at(slot, col)
				d := hostDDst.row(slot)[col]
				s.expect("dgate", dgateUp, slot, col, terms(d*dgate[0], d*dgate[1]))
				s.expect("dup", dgateUp, slot, width+col, terms(d*dup))
			})
		},
	})
}
