package bench

import (
	"fmt"
	"slices"
	"time"

	"lockstep/kernels"
)

// Peaks are the limits of a device, measured in the same run as the figures that are compared with them.
type Peaks struct {
	GFLOPS   float64 `json:"gflop_per_s"` // 0 if the back end is no kernels.Meter
	ReadGBPS float64 `json:"read_gb_per_s"`
	CopyGBPS float64 `json:"copy_gb_per_s"` // bytes read plus bytes written
}

func (p Peaks) String() string {
	return fmt.Sprintf("measured peaks: %.1f GFLOP/s, read %.1f GB/s, copy %.1f GB/s", p.GFLOPS, p.ReadGBPS, p.CopyGBPS)
}

// share returns the peak that a result comes closest to, which is the one that bounds it.
func (p Peaks) share(gflops, gbps float64, copies bool) (bound string, share float64) {
	bound, share = "read", gbps/p.ReadGBPS
	if copies {
		bound, share = "copy", gbps/p.CopyGBPS
	}
	if p.GFLOPS > 0 && gflops/p.GFLOPS > share {
		return "arithmetic", gflops / p.GFLOPS
	}
	return bound, share
}

// measurePeaks takes the best of several ways and tries, since a peak that is too low flatters every share.
func (s *session) measurePeaks() (p Peaks) {
	defer s.freeFrom(len(s.cleanups))
	rows := s.ballast.Rows
	other := s.tensor(kernels.F32, rows, ballastWidth)
	identity := make([]int32, coldBytes/s.dtype.Size()/ballastWidth)
	for i := range identity {
		identity[i] = int32(i)
	}
	indices := s.upload(kernels.I32, len(identity), 1, kernels.Bytes(identity))
	_, x := s.activations(1, ballastWidth)
	y := s.tensor(kernels.F32, 1, coldBytes/kernels.BF16.Size()/ballastWidth)
	if !s.ok() {
		return p
	}
	d := s.device
	d.Zero(other)
	buffers := [2]kernels.Buffer{s.ballast.Buffer(), other.Buffer()} // taken in turn, so that neither stays cached
	view := func(call int, dtype kernels.DType, rows int) kernels.Tensor {
		return kernels.View(buffers[call%2], dtype, rows, ballastWidth)
	}

	p.ReadGBPS = s.bestRate(coldBytes, func(call int) { d.SumSquares(s.sums, view(call, kernels.F32, rows)) })
	if d.MatrixBytes(kernels.Plain, y.Cols, ballastWidth) == coldBytes {
		// Zeros are a matrix in any layout.
		p.ReadGBPS = max(p.ReadGBPS, s.bestRate(coldBytes, func(call int) {
			d.Linear(y, kernels.Tensor{}, x, kernels.Linear{Weight: kernels.Matrix{Buf: buffers[call%2], Rows: y.Cols, Cols: ballastWidth}}, nil)
		}))
	}
	converted := view(1, s.dtype, rows)
	p.CopyGBPS = max(
		s.bestRate(bytesOf(s.ballast, converted), func(int) { d.Convert(converted, s.ballast) }),
		s.bestRate(2*coldBytes, func(int) { d.Gather(view(1, s.dtype, indices.Rows), view(0, s.dtype, indices.Rows), indices) }))
	p.GFLOPS = s.arithmeticPeak()
	return p
}

// bestRate returns GB/s.
func (s *session) bestRate(bytes int, run func(call int)) float64 {
	s.flush()
	once := s.elapsed(func() { run(1) })
	affordable := int(s.duration / once)
	seconds := []float64{once.Seconds()}
	calls := min(max(affordable/rounds, 2), maxCalls)
	for range min(affordable*rounds, rounds) {
		seconds = append(seconds, s.elapsed(func() {
			for call := range calls {
				run(call)
			}
		}).Seconds()/float64(calls))
	}
	return float64(bytes) / slices.Min(seconds) / 1e9
}

// arithmeticPeak doubles the work until it is long enough to time, and returns the best GFLOP/s.
func (s *session) arithmeticPeak() (best float64) {
	meter, ok := s.device.(kernels.Meter)
	if !ok {
		return 0
	}
	const maxSpins = 1 << 30
	for spins, tries := 1, 0; tries < 2*rounds && s.ok(); {
		var flops float64
		took := s.elapsed(func() { flops = meter.Spin(spins) })
		best = max(best, flops/took.Seconds()/1e9)
		if took < max(s.duration/rounds, time.Millisecond) && spins < maxSpins {
			spins *= 2
		} else {
			tries++
		}
	}
	return best
}
