package cpu

import (
	"fmt"
	"testing"

	"lockstep/kernels"
)

var formats = []kernels.Format{kernels.Plain, kernels.NF4, kernels.MXFP4}

func forEachFormat(b *testing.B, bench func(*testing.B, fixture, kernels.Format)) {
	forEachSet(b, func(b *testing.B, o Options) {
		for _, format := range formats {
			b.Run(format.String(), func(b *testing.B) { bench(b, newFixture(b, o), format) })
		}
	})
}

// The shape is that of Qwen3-8B's output projection, and the weights are not in the caches.
func BenchmarkPackedLinear(b *testing.B) {
	const width = 4096
	forEachFormat(b, func(b *testing.B, f fixture, format kernels.Format) {
		weights := f.coldCopies(f.stack(format, 1, width, width).First)
		for _, rows := range []int{1, 2, 4, 8, 16, 24, 32, 64, 480} {
			x, y := f.integers(rows, width), f.integers(rows, width)
			b.Run(fmt.Sprintf("rows=%d/forward", rows), func(b *testing.B) {
				measure(b, rows*width*width, func() { f.Linear(y, none, x, kernels.Linear{Weight: weights()}, nil) })
			})
			if rows >= 64 {
				b.Run(fmt.Sprintf("rows=%d/backward", rows), func(b *testing.B) {
					measure(b, rows*width*width, func() {
						f.LinearBackward(y, none, none, x, none, none, kernels.Linear{Weight: weights()}, nil)
					})
				})
			}
		}
	})
}

func BenchmarkUploadPacked(b *testing.B) {
	f := newFixture(b, Options{Threads: 1})
	w := f.stack(kernels.NF4, 1, 1024, 4096).First
	codes, scales := f.randomCodes(w.Format, w.Rows*w.Cols)
	b.SetBytes(int64(len(codes) + len(scales)))
	measure(b, 0, func() { f.UploadPacked(w, 0, codes, scales) })
}

// The shape is that of Qwen3-30B-A3B's down projections, with adapters of rank 16. Each run routes anew,
// so that decode finds its experts outside the caches.
func BenchmarkExpertLinear(b *testing.B) {
	const inputs, outputs, rank, routes = 768, 2048, 16, 16
	m := kernels.Mixture{Experts: 128, Active: 8}
	forEachFormat(b, func(b *testing.B, f fixture, format kernels.Format) {
		e := kernels.Experts{Weights: f.stack(format, m.Experts, outputs, inputs), Site: kernels.Site{Widths: [...]int{outputs, 0, 0}}}
		adapter := f.expertAdapter(m, inputs, outputs, rank)
		grad := f.integers(1, adapter.Weights.Cols)
		for _, rows := range []int{1, 8, 64, 1024} {
			p, logits := f.sparsePlan(smolHeads, m, sequence(rows, adapter)), f.logits(routes*rows, m)
			choices, weights := f.tensor(kernels.I32, rows, m.Active), f.tensor(kernels.F32, rows, m.Active)
			slots := func(width int) kernels.Tensor { return f.integers(rows, m.Active*width) }
			x, dx, y, u, du := slots(inputs), slots(inputs), slots(outputs), slots(rank), slots(rank)
			turn := 0
			route := func() {
				turn = (turn + 1) % routes
				f.Route(choices, weights, logits.SliceRows(turn*rows, rows), true, p)
			}
			frozen, adapted := rows*m.Active*inputs*outputs, rows*m.Active*rank*(inputs+outputs)
			b.Run(fmt.Sprintf("rows=%d/forward", rows), func(b *testing.B) {
				measure(b, frozen+adapted, func() {
					route()
					f.ExpertLinear(y, u, x, e, p)
				})
			})
			if rows > 64 {
				b.Run(fmt.Sprintf("rows=%d/backward", rows), func(b *testing.B) {
					measure(b, frozen+2*adapted, func() {
						route()
						f.ExpertLinearBackward(dx, grad, du, y, u, x, e, p)
					})
				})
			}
		}
	})
}
