package bench

import (
	"fmt"
	"slices"

	"lockstep/internal/transformer"
	"lockstep/kernels"
	"lockstep/model"
)

func mixtureShape(m kernels.Mixture) string { return fmt.Sprintf("%d of %d", m.Active, m.Experts) }

// benchRoute times the choice of experts from random logits, with their grouping for the matmuls.
func benchRoute(s *session, c model.Config, rows int) {
	if !s.wants("Route", "RouteBackward") {
		return
	}
	m, stride := c.Mixture, kernels.RoundUp(c.Mixture.Experts, kernels.Align)
	host, hostDWeights := s.pattern(stride, 1), s.pattern(m.Active, 1)
	logits := s.upload(kernels.F32, rows, stride, host.bytes(kernels.F32, rows)).SliceCols(0, m.Experts)
	choices, weights := s.tensor(kernels.I32, rows, m.Active), s.tensor(kernels.F32, rows, m.Active)
	dweights := s.upload(kernels.F32, rows, m.Active, hostDWeights.bytes(kernels.F32, rows))
	dlogits := s.tensor(s.dtype, rows, stride).SliceCols(0, m.Experts)
	plan := s.plan(kernels.Limits{Heads: c.Heads, Mixture: m, Width: transformer.Widest(c), Context: rows, Rows: rows, Segments: 1})
	if !s.ok() {
		return
	}
	plan.Load(&kernels.Forest{Segments: []kernels.Segment{segment(0, rows, 0)}})
	route := func(int) { s.device.Route(choices, weights, logits, true, plan) }
	best := func(row int) (experts []int, weights []float64) { return largest(host.row(row)[:m.Experts], m.Active) }
	s.measure(work{
		op: "Route", shape: mixtureShape(m), rows: rows, flops: rows * m.Experts * m.Active, bytes: bytesOf(logits, choices, weights),
		run: route,
		check: func() {
			s.probe(rows, m.Active, func(row, slot int) {
				experts, p := best(row)
				s.expect("choices", choices, row, slot, terms(float64(experts[slot])))
				s.expect("weights", weights, row, slot, terms(p[slot]))
			})
		},
	})
	if rows < minTrainingRows {
		return
	}
	route(0)
	s.measure(work{
		op: "RouteBackward", shape: mixtureShape(m), rows: rows, flops: 6 * rows * m.Active, bytes: bytesOf(logits, dlogits), copies: true,
		run: func(int) { s.device.RouteBackward(dlogits, dweights, choices, logits, true, plan) },
		check: func() {
			s.probe(rows, m.Active, func(row, slot int) {
				experts, p := best(row)
				want := dot(-p[slot], p, hostDWeights.row(row))
				want.add(p[slot] * hostDWeights.row(row)[slot])
				s.expect("dlogits", dlogits, row, experts[slot], want)
			})
		},
	})
}

// largest returns the indices of the largest logits, and their softmax. It overwrites them.
func largest(logits []float64, count int) (indices []int, probabilities []float64) {
	var chosen []float64
	for range count {
		i := slices.Index(logits, slices.Max(logits))
		indices, chosen = append(indices, i), append(chosen, logits[i])
		logits[i] = slices.Min(logits) - 1
	}
	return indices, softmax(chosen)
}

func benchCombine(s *session, count, width, rows int) {
	if !s.wants("Combine", "CombineBackward") {
		return
	}
	shape := fmt.Sprintf("%d of width %d", count, width)
	hostSlots, slots := s.activations(rows, count*width)
	hostWeights := s.pattern(count, 1)
	weights, dst := s.upload(kernels.F32, rows, count, hostWeights.bytes(kernels.F32, rows)), s.tensor(s.dtype, rows, width)
	s.measure(work{
		op: "Combine", shape: shape, rows: rows, flops: 2 * rows * count * width, bytes: bytesOf(slots, dst),
		run: func(int) { s.device.Combine(dst, slots, weights) },
		check: func() {
			s.probe(rows, width, func(row, col int) {
				s.expect("dst", dst, row, col, dot(1, hostWeights.row(row), hostSlots.walk(row*count*width+col, width, count)))
			})
		},
	})
	if rows < minTrainingRows {
		return
	}
	hostDDst, ddst := s.activations(rows, width)
	dslots, dweights := s.tensor(s.dtype, rows, count*width), s.tensor(kernels.F32, rows, count)
	s.measure(work{
		op: "CombineBackward", shape: shape, rows: rows, flops: 3 * rows * count * width, bytes: bytesOf(slots, ddst, dslots), copies: true,
		run: func(int) { s.device.CombineBackward(dslots, dweights, ddst, slots, weights) },
		check: func() {
			s.probe(rows, count*width, func(row, col int) {
				slot, d := col/width, hostDDst.row(row)
				s.expect("dslots", dslots, row, col, terms(hostWeights.row(row)[slot]*d[col%width]))
				s.expect("dweights", dweights, row, slot, dot(1, d, hostSlots.row(row)[slot*width:]))
			})
		},
	})
}
