package engine

import (
	"math"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

func startFixture(t *testing.T, device kernels.Backend, f fixture.Fixture) (*Engine, *Trainer) {
	t.Helper()
	config := must(model.ReadConfig(f.Model))(t)
	weights := must(model.OpenCheckpoint(f.Model, config, func(notice string) { t.Error(notice) }))(t)
	e := must(New(device, config, weights, Limits{Context: 1024, Sequences: 8, Memory: 1 << 30}))(t)
	t.Cleanup(e.Close)
	check(t, weights.Close())
	return e, must(e.NewTrainer(t.Context(), must(lora.Read(f.Adapter, e.Sites()))(t)))(t)
}

// logprobTolerance is the project's promise for fp32. In bf16 it is 8 units in the last of 8 bits,
// for logits of up to about 8.
func logprobTolerance(dtype kernels.DType) float64 {
	if dtype == kernels.BF16 {
		return 8 * 8.0 / 256
	}
	return 1e-3
}

func assertLogprobsNear[T float32 | float64](t *testing.T, what string, got []float32, want []T, tolerance float64) {
	t.Helper()
	if len(got) != len(want) || len(want) == 0 {
		t.Fatalf("%s: got %d logprobs, want %d, and at least one", what, len(got), len(want))
	}
	largest := 0.0
	for i := range want {
		largest = max(largest, math.Abs(float64(got[i])-float64(want[i])))
	}
	t.Logf("%s: largest difference %.2g", what, largest)
	if !(largest < tolerance) {
		t.Errorf("%s: logprobs differ by %g, over %g", what, largest, tolerance)
	}
}

func assertGradientNear(t *testing.T, got, want []float32, tolerance float64) {
	t.Helper()
	distance := relativeDistance(got, want)
	t.Logf("gradient: relative distance %.2g", distance)
	if !(distance < tolerance) {
		t.Errorf("gradients are %g apart, over %g", distance, tolerance)
	}
}

func TestLogprobsAndGradientsMatchTransformers(t *testing.T) {
	for _, family := range fixture.Families() {
		t.Run(family, func(t *testing.T) {
			f := fixture.Load(t, family)
			e, trainer := startFixture(t, openDevice(t), f)
			sequences := []fixture.Sequence{f.Short, f.Long}
			data := []Datum{{Tokens: f.Short.Tokens}, {Tokens: f.Long.Tokens}}

			base := must(e.Score(t.Context(), nil, data))(t)
			adapted, gradient := gradientOf(t, trainer, data, func(datum int, dlogp, _ []float32) float64 {
				for i, weight := range sequences[datum].Weights {
					dlogp[i] = float32(weight)
				}
				return 0
			})
			dtype := e.memory.Device.DType
			for i, s := range sequences {
				assertLogprobsNear(t, "base", base[i], s.Base, logprobTolerance(dtype))
				assertLogprobsNear(t, "adapted", adapted.Logprobs[i], s.Adapted, logprobTolerance(dtype))
			}
			tolerance := gradientTolerance(dtype)
			if dtype == kernels.BF16 {
				tolerance = f.BF16GradientError // no further from float64 than Transformers is in bf16
			}
			assertGradientNear(t, gradient, must(lora.Read(f.Gradient, e.Sites()))(t).Values, tolerance)
		})
	}
}
