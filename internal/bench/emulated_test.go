package bench

import (
	"math/rand/v2"
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/kernels"
	"lockstep/kernels/cuda"
)

// The checks must accept bf16 results, or a run on a card would call working kernels wrong. The session
// has next to no ballast, and the ops need no copies of their operands, because the emulator is slow.
func TestEmulatedChecksAcceptTheCUDAKernels(t *testing.T) {
	emulator.Use(t)
	device, err := cuda.Open(0)
	if err != nil {
		t.Fatal(err)
	}
	defer func() {
		if err := device.Close(); err != nil {
			t.Error(err)
		}
	}()
	s := &session{ctx: t.Context(), device: device, dtype: device.Info().DType, rng: rand.New(rand.NewPCG(1, 2)), ops: Ops()}
	s.ballast, s.sums = s.tensor(kernels.F32, 1, ballastWidth), s.tensor(kernels.F32, 1, kernels.SquareSums)
	device.Zero(s.ballast)
	c := shapes()["tiny"]
	benchLogprobs(s, c.Vocab, minTrainingRows)
	benchSample(s, c.Vocab, minTrainingRows)
	benchNorm(s, c, minTrainingRows)
	benchRope(s, c, minTrainingRows)
	benchSwiGLU(s, c, minTrainingRows)
	sparse := shapes()["tiny-moe"]
	benchSwiGLU(s, sparse, minTrainingRows)
	benchRoute(s, sparse, minTrainingRows)
	benchCombine(s, sparse.Mixture.Active, sparse.Hidden, minTrainingRows)
	benchPrefill(s, sparse, sparse.Windows[0], minTrainingRows)
	report := KernelReport{Timings: s.timings}
	if err := report.wrongResults(); err != nil || s.err != nil || len(s.timings) != 16 {
		t.Errorf("%d results: %v, %v", len(s.timings), err, s.err)
	}
}
