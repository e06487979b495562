package cpu

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"lockstep/kernels"
)

// The benchmarks use one thread and report speed per second of processor time, which other work on the
// machine disturbs less than it does the clock.

func processorTime(b *testing.B) time.Duration {
	var now unix.Timespec
	must(b, unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &now))
	return time.Duration(now.Nano())
}

// measure reports the median run of op, which does so many multiply-adds.
func measure(b *testing.B, multiplyAdds int, op func()) {
	var times []time.Duration
	for b.Loop() {
		start := processorTime(b)
		op()
		times = append(times, processorTime(b)-start)
	}
	slices.Sort(times)
	median := float64(times[len(times)/2].Nanoseconds())
	b.ReportMetric(median, "ns/op")
	if multiplyAdds > 0 {
		b.ReportMetric(2*float64(multiplyAdds)/median, "GFLOP/s")
	}
}

func forEachSet(b *testing.B, bench func(*testing.B, Options)) {
	for _, set := range instructionSets {
		b.Run(set, func(b *testing.B) { bench(b, Options{Threads: 1, Instructions: set}) })
	}
}

// coldCopies returns a function that hands out copies of w in turn: more than the caches hold.
func (f fixture) coldCopies(w kernels.Matrix) func() kernels.Matrix {
	count := 128<<20/w.Buf.Size + 1
	memory, err := f.Alloc(count * w.Buf.Size)
	must(f, err)
	for i := range count {
		f.Upload(memory.Slice(i*w.Buf.Size, w.Buf.Size), elements[byte](w.Buf.Addr, w.Buf.Size))
	}
	turn := 0
	return func() kernels.Matrix {
		turn = (turn + 1) % count
		w.Buf = memory.Slice(turn*w.Buf.Size, w.Buf.Size)
		return w
	}
}

// The shapes are Qwen3-0.6B's. At one row, GFLOP/s is also the GB/s at which weights are read.
func BenchmarkLinear(b *testing.B) {
	shapes := []struct {
		name   string
		inputs int
		widths [kernels.MaxParts]int
	}{
		{"qkv", 1024, [...]int{2048, 1024, 1024}},
		{"output", 2048, [...]int{1024, 0, 0}},
		{"gateup", 1024, [...]int{3072, 3072, 0}},
		{"down", 3072, [...]int{1024, 0, 0}},
	}
	forEachSet(b, func(b *testing.B, o Options) {
		for _, s := range shapes {
			b.Run(s.name, func(b *testing.B) {
				f := newFixture(b, o)
				weights := f.coldCopies(f.matrix(f.integers(s.widths[0]+s.widths[1]+s.widths[2], s.inputs)))
				for _, rows := range []int{1, 8, 16, 32, 128, 720} {
					benchLinear(b, f, weights, kernels.Site{}, rows)
					benchLinear(b, f, weights, kernels.Site{Widths: s.widths}, rows)
				}
			})
		}
	})
}

func benchLinear(b *testing.B, f fixture, weights func() kernels.Matrix, site kernels.Site, rows int) {
	const rank = 32
	w := weights()
	adapter := f.adapter(site, w.Cols, rank)
	p := f.plan(smolHeads, sequence(rows, adapter))
	x, dx, y := f.integers(rows, w.Cols), f.integers(rows, w.Cols), f.integers(rows, w.Rows)
	u, du := f.integers(rows, kernels.MaxParts*rank), f.integers(rows, kernels.MaxParts*rank)
	grad := f.integers(1, adapter.Weights.Cols)
	name := fmt.Sprintf("rows=%d/rank=%d", rows, min(site.Parts(), 1)*rank)
	b.Run(name+"/forward", func(b *testing.B) {
		measure(b, rows*(w.Rows*w.Cols+grad.Cols), func() {
			f.Linear(y, u, x, kernels.Linear{Weight: weights(), Site: site}, p)
		})
	})
	if rows >= 128 {
		b.Run(name+"/backward", func(b *testing.B) {
			measure(b, rows*(w.Rows*w.Cols+2*grad.Cols), func() {
				f.LinearBackward(dx, grad, du, y, u, x, kernels.Linear{Weight: weights(), Site: site}, p)
			})
		})
	}
}

// BenchmarkMatmulShare tells a slow matmul from a busy host. It alternates the FMA peak, a matmul that fits
// the caches and a large one, and reports the median and the best of each as shares of the best peak. Where
// another guest has the core's other hardware thread, the small matmul loses as much as the large one.
func BenchmarkMatmulShare(b *testing.B) {
	f := newFixture(b, Options{Threads: 1})
	matmul := func(rows, inputs, outputs int) func() float64 {
		w := kernels.Linear{Weight: f.matrix(f.integers(outputs, inputs))}
		x, y := f.integers(rows, inputs), f.integers(rows, outputs)
		return func() float64 {
			f.Linear(y, kernels.Tensor{}, x, w, nil)
			return float64(2 * rows * inputs * outputs)
		}
	}
	work := map[string]func() float64{
		"peak":   func() float64 { return f.Backend.(kernels.Meter).Spin(10000) },
		"cached": matmul(168, 256, 352),
		"large":  matmul(4096, 1024, 1024),
	}
	rates := map[string][]float64{}
	for b.Loop() {
		for name, run := range work {
			for began := time.Now(); time.Since(began) < 50*time.Millisecond; {
				start := time.Now()
				rates[name] = append(rates[name], run()/time.Since(start).Seconds())
			}
		}
	}
	peak := slices.Max(rates["peak"])
	for name, samples := range rates {
		slices.Sort(samples)
		b.ReportMetric(100*samples[len(samples)/2]/peak, name+"-median-%")
		b.ReportMetric(100*samples[len(samples)-1]/peak, name+"-best-%")
	}
}

// shortBranches returns trees like those of GRPO on short answers: a prompt of 50 tokens, then 12
// branches of 3 tokens that each have a copy of its page.
func shortBranches(trees int) *kernels.Forest {
	const prompt = 50
	var f kernels.Forest
	for range trees {
		root := len(f.Segments)
		f.Segments = append(f.Segments, kernels.Segment{
			Parent: kernels.None, Adapter: kernels.None, Tokens: make([]int32, prompt), Pages: []int32{int32(root)},
		})
		for range 12 {
			page := int32(len(f.Segments))
			f.Segments = append(f.Segments, kernels.Segment{
				Parent: root, Pos: prompt, Adapter: kernels.None, Tokens: make([]int32, 3), Pages: []int32{page},
			})
			f.Copies = append(f.Copies, kernels.PageCopy{From: int32(root), To: page, Count: prompt})
		}
	}
	return &f
}

func BenchmarkAttention(b *testing.B) {
	forEachSet(b, func(b *testing.B, o Options) {
		b.Run("branches", func(b *testing.B) { benchAttention(b, newFixture(b, o), shortBranches(8)) })
		b.Run("sequence", func(b *testing.B) { benchAttention(b, newFixture(b, o), sequence(1024)) })
	})
}

func benchAttention(b *testing.B, f fixture, forest *kernels.Forest) {
	h, rows, p := smolHeads, forest.Rows(), f.plan(smolHeads, forest)
	qkv, dqkv := f.integers(rows, h.QKVWidth()), f.integers(rows, h.QKVWidth())
	out, dout, lse := f.integers(rows, h.QueryWidth()), f.integers(rows, h.QueryWidth()), f.integers(rows, h.Query)
	pages := f.integers(len(forest.Segments)+kernels.PagesFor(rows), h.PageWidth())
	rope := kernels.Rope{Table: f.integers(rows, h.Dim)}
	product := 0 // multiply-adds of the queries with the keys that they see
	for _, s := range forest.Segments {
		product += len(s.Tokens) * (2*s.Pos + len(s.Tokens) + 1) / 2 * h.QueryWidth()
	}
	b.Run("store", func(b *testing.B) { measure(b, 0, func() { f.RopeStore(dqkv, pages, qkv, rope, p) }) })
	b.Run("forward", func(b *testing.B) {
		measure(b, 2*product, func() { f.Attention(out, lse, qkv, pages, kernels.Focus{}, p) })
	})
	b.Run("backward", func(b *testing.B) {
		measure(b, 5*product, func() { f.AttentionBackward(dqkv, dout, out, lse, qkv, kernels.Focus{}, p) })
	})
}

// Two groups of eight decode at position 160, on pages that are not in the caches. Only neighbours can
// read their prompt's pages together.
func BenchmarkDecodeAttention(b *testing.B) {
	const rows, layers = 16, 28
	h := kernels.Heads{Query: 16, KV: 8, Dim: 128}
	for name, run := range map[string]int32{"adjacent": 8, "interleaved": 1} {
		b.Run(name, func(b *testing.B) {
			var forest kernels.Forest
			for row := range int32(rows) {
				prompt := rows + row/run%2*2
				forest.Segments = append(forest.Segments, kernels.Segment{
					Parent: kernels.None, Adapter: kernels.None, Pos: 160, Tokens: []int32{0}, Pages: []int32{prompt, prompt + 1, row},
				})
			}
			f := newFixture(b, Options{Threads: 1})
			p, pages := f.plan(h, &forest), f.integers(layers*(rows+4), h.PageWidth())
			qkv, out := f.integers(rows, h.QKVWidth()), f.integers(rows, h.QueryWidth())
			measure(b, 0, func() {
				for layer := range layers {
					f.Attention(out, kernels.Tensor{}, qkv, pages.SliceRows(layer*(rows+4), rows+4), kernels.Focus{}, p)
				}
			})
		})
	}
}

func BenchmarkSample(b *testing.B) {
	forEachSet(b, func(b *testing.B, o Options) {
		f := newFixture(b, o)
		logits, logp := f.tensor(kernels.F32, 1, 49152), f.tensor(kernels.F32, 1, 1)
		token, draw := f.tensor(kernels.I32, 1, 1), f.tensor(kernels.I32, 1, kernels.DrawWidth)
		for i := range values(logits) {
			values(logits)[i] = float32(4 * f.rng.NormFloat64())
		}
		for _, d := range []kernels.Draw{{TopP: 1}, {TopP: 0.9}, {TopP: 0.9, TopK: 50}} {
			d.Temperature, d.Uniform = 1, 0.5
			f.Upload(draw.Buffer(), kernels.Bytes([]kernels.Draw{d}))
			b.Run(fmt.Sprintf("p=%v,k=%d", d.TopP, d.TopK), func(b *testing.B) {
				measure(b, 0, func() { f.Sample(token, logp, logits, draw) })
			})
		}
	})
}

func BenchmarkUploadMatrix(b *testing.B) {
	forEachSet(b, func(b *testing.B, o Options) {
		f := newFixture(b, o)
		w := f.matrix(f.integers(3072, 576))
		src := kernels.Bytes(make([]uint16, w.Rows*w.Cols))
		b.SetBytes(int64(len(src)))
		measure(b, 0, func() { f.UploadMatrix(w, 0, src) })
	})
}

func BenchmarkSpin(b *testing.B) {
	forEachSet(b, func(b *testing.B, o Options) {
		const rounds = 1 << 14
		meter := open(b, o).(kernels.Meter)
		measure(b, int(meter.Spin(rounds))/2, func() { meter.Spin(rounds) })
	})
}
