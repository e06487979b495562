package engine

import (
	"math"
	"slices"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/lora"
	"lockstep/model"
)

func startFixture(t *testing.T, device kernels.Backend, f fixture.Fixture) (*Engine, *Trainer) {
	t.Helper()
	config := must(must(model.ReadConfig(f.Model))(t).Quantized(f.Quantize))(t)
	weights := must(model.OpenCheckpoint(f.Model, config, func(notice string) {
		if f.Quantize == "none" { // with nf4, some matrices stay in bf16
			t.Error(notice)
		}
	}))(t)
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

// assertAsCloseAsTransformersInBF16 compares root mean squares, which vary far less than the largest errors do.
func assertAsCloseAsTransformersInBF16(t *testing.T, got []float32, want []float64, theirs float64) {
	t.Helper()
	squares := 0.0
	for i := range want {
		squares += math.Pow(float64(got[i])-want[i], 2)
	}
	ours := math.Sqrt(squares / float64(len(want)))
	t.Logf("root mean square error %.2g; Transformers in bf16 has %.2g", ours, theirs)
	if !(ours < theirs) {
		t.Error("the logprobs are further from float64 than those of Transformers in bf16")
	}
}

func assertMatchesTransformers(t *testing.T, device kernels.Backend, f fixture.Fixture) {
	t.Helper()
	e, trainer := startFixture(t, device, f)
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
	if dtype == kernels.BF16 && f.BF16LogprobError > 0 {
		assertAsCloseAsTransformersInBF16(t, slices.Concat(adapted.Logprobs...), slices.Concat(f.Short.Adapted, f.Long.Adapted), f.BF16LogprobError)
	}
}

func TestLogprobsAndGradientsMatchTransformers(t *testing.T) {
	for _, family := range fixture.Families() {
		t.Run(family, func(t *testing.T) { assertMatchesTransformers(t, openDevice(t), fixture.Load(t, family)) })
	}
}

func TestVariantsMatchTransformers(t *testing.T) {
	for _, variant := range fixture.Variants() {
		t.Run(variant, func(t *testing.T) { assertMatchesTransformers(t, openDevice(t), fixture.Load(t, variant)) })
	}
}

// Between them, these have both gates, both kinds of routing, windows, sinks, and experts in every format. The
// emulator is slow, so the long sequence ends soon after the window does, and the CPU gives the gradient for that.
func TestEmulatedVariantsMatchTransformers(t *testing.T) {
	for variant, length := range map[string]int{"qwen3_moe_fused": 70, "qwen3_moe_nf4": 70, "gpt_oss_mxfp4": 140} {
		t.Run(variant, func(t *testing.T) {
			f := fixture.Load(t, variant)
			data := []Datum{{Tokens: f.Short.Tokens}, {Tokens: f.Long.Tokens[:length]}}
			_, onCPU := startFixture(t, closeAfter(t, must(cpu.Open(cpu.Options{}))(t)), f)
			_, wantGradient := gradientOf(t, onCPU, data, weightedSum)
			_, emulated := startFixture(t, openEmulated(t), f)
			got, gradient := gradientOf(t, emulated, data, weightedSum)
			want := slices.Concat(f.Short.Adapted, f.Long.Adapted[:length-1])
			assertAsCloseAsTransformersInBF16(t, slices.Concat(got.Logprobs...), want, f.BF16LogprobError)
			assertGradientNear(t, gradient, wantGradient, f.BF16GradientError)
		})
	}
}
