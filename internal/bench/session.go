package bench

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"lockstep/kernels"
)

const (
	// coldBytes is several times the last cache of today's processors and cards.
	coldBytes = 256 << 20
	// ballastWidth is the width of the memory that flushes the cache.
	ballastWidth = 4096
	// maxCalls bounds the calls in a round, and so the copies of an operand.
	maxCalls = 512
	rounds   = 5
)

// session holds the memory and the results of kernel benchmarks. Its first error sticks, as a back end's does.
type session struct {
	ctx      context.Context
	device   kernels.Backend
	dtype    kernels.DType
	duration time.Duration
	rng      *rand.Rand
	ballast  kernels.Tensor
	sums     kernels.Tensor
	peaks    Peaks
	ops      []string // to measure
	cleanups []func()
	timings  []Timing
	wrong    string // the first difference in the result that is being checked
	err      error
}

func newSession(ctx context.Context, device kernels.Backend, duration time.Duration) *session {
	s := &session{ctx: ctx, device: device, dtype: device.Info().DType, duration: duration, rng: rand.New(rand.NewPCG(1, 2))}
	s.ballast = s.tensor(kernels.F32, coldBytes/kernels.F32.Size()/ballastWidth, ballastWidth)
	s.sums = s.tensor(kernels.F32, 1, kernels.SquareSums)
	if s.ok() {
		device.Zero(s.ballast)
	}
	return s
}

// flush fills the cache with something else.
func (s *session) flush() { s.device.SumSquares(s.sums, s.ballast) }

func (s *session) wants(ops ...string) bool {
	return slices.ContainsFunc(ops, func(op string) bool { return slices.Contains(s.ops, op) })
}

func (s *session) ok() bool {
	s.note(s.ctx.Err())
	return s.err == nil
}

func (s *session) note(err error) {
	if s.err == nil {
		s.err = err
	}
}

// run returns the timings of one benchmark, and frees its memory.
func (s *session) run(benchmark func(*session)) []Timing {
	defer s.freeFrom(len(s.cleanups))
	s.timings = nil
	benchmark(s)
	return s.timings
}

func (s *session) freeFrom(first int) {
	for _, cleanup := range s.cleanups[first:] {
		cleanup()
	}
	s.cleanups = s.cleanups[:first]
}

// copiesOf returns how many copies of an operand a round must go through to find none in the cache.
func copiesOf(bytes int) int { return min(coldBytes/bytes+1, maxCalls) }

// work is one op at one shape.
type work struct {
	op, shape    string
	format       kernels.Format // of a matmul's weights
	rows         int
	flops, bytes int
	copies       bool           // it writes about as much as it reads
	run          func(call int) // takes the copy of its operands that call selects
	check        func()         // calls expect on the outputs of one run
}

// measure checks w, and then records the median time of a call.
func (s *session) measure(w work) {
	if !s.ok() || !s.wants(w.op) {
		return
	}
	s.wrong = ""
	w.run(0)
	w.check()
	timing := Timing{Op: w.op, Shape: w.shape, Rows: w.rows, Error: s.wrong}
	if w.format != kernels.Plain {
		timing.Format = w.format.String()
	}
	if s.wrong == "" && s.ok() {
		timing.Seconds = s.secondsPerCall(w.run)
		timing.GFLOPS, timing.GBPS = float64(w.flops)/timing.Seconds/1e9, float64(w.bytes)/timing.Seconds/1e9
		timing.Bound, timing.Share = s.peaks.share(timing.GFLOPS, timing.GBPS, w.copies)
	}
	if s.ok() {
		s.timings = append(s.timings, timing)
	}
}

// secondsPerCall times a graph of many calls, as decoding launches them, so that the host is not the limit.
func (s *session) secondsPerCall(run func(call int)) float64 {
	s.flush()
	once := s.elapsed(func() { run(0) })
	affordable := int(s.duration / once)
	if affordable == 0 {
		return once.Seconds()
	}
	calls := min(max(affordable/rounds, 1), maxCalls)
	graph, err := s.device.Capture(func() {
		for call := range calls {
			run(call)
		}
	})
	if s.note(err); err != nil {
		return 0
	}
	defer graph.Free()
	if calls > 1 {
		graph.Launch() // the first launch may set the graph up
	}
	times := make([]time.Duration, min(affordable, rounds))
	for i := range times {
		s.flush()
		times[i] = s.elapsed(graph.Launch)
	}
	slices.Sort(times)
	return times[len(times)/2].Seconds() / float64(calls)
}

func (s *session) elapsed(enqueue func()) time.Duration {
	s.note(s.device.Sync())
	started := time.Now()
	enqueue()
	s.note(s.device.Sync())
	return max(time.Since(started), time.Nanosecond)
}

// sum is a float64 result, with the squares of its terms as the scale of a device's error.
type sum struct{ value, squares float64 }

func (t *sum) add(term float64) {
	t.value += term
	t.squares += term * term
}

func (t *sum) addProducts(scale float64, a, b []float64) {
	for i := range a {
		t.add(scale * a[i] * b[i])
	}
}

func dot(scale float64, a, b []float64) (t sum) {
	t.addProducts(scale, a, b)
	return t
}

// expect compares one output. It allows a few roundings, which is enough to tell a broken kernel
// from a working one; package kerneltest has the tight bounds.
func (s *session) expect(name string, t kernels.Tensor, row, col int, want sum) {
	relative := 1e-4
	if t.DType == kernels.BF16 {
		relative = 0x1p-6
	}
	got := s.read(t.SliceRows(row, 1).SliceCols(col, 1))[0]
	tolerance := relative * (math.Abs(want.value) + math.Sqrt(want.squares))
	if s.wrong == "" && !(math.Abs(got-want.value) <= tolerance) {
		s.wrong = fmt.Sprintf("%s[%d,%d] = %g, want %g ± %.2g", name, row, col, got, want.value, tolerance)
	}
}

// probe calls check for the first and last element of a matrix, and a few at random.
func (s *session) probe(rows, cols int, check func(row, col int)) {
	check(0, 0)
	check(rows-1, cols-1)
	for range 6 {
		check(s.rng.IntN(rows), s.rng.IntN(cols))
	}
}
