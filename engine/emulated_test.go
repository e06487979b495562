package engine

import (
	"testing"

	"lockstep/internal/cuda/emulator"
	"lockstep/internal/fixture"
	"lockstep/kernels"
	"lockstep/kernels/cpu"
	"lockstep/kernels/cuda"
	"lockstep/lora"
	"lockstep/model"
)

// These tests put the shipped CUDA kernels under the engine on any machine. They are small because
// the emulator is slow; on a GPU, every other test in the package runs too.

func openEmulated(t *testing.T) kernels.Backend {
	emulator.Use(t)
	return closeAfter(t, must(cuda.Open(0))(t))
}

func TestEmulatedSamplerAndTrainerAgreeToTheBit(t *testing.T) {
	e := startTiny(t, openEmulated(t), func(p *MemoryPlan) { p.prefillRows = 300 })
	// It crosses the edge of a page and of a span while decoding.
	assertTrainerAgrees(t, newTrainer(t, e), Request{Prompt: randomTokens(1, 508), Samples: 3, MaxTokens: 8, Temperature: 0.8})
}

func TestEmulatedAgreesWithTheCPU(t *testing.T) {
	for _, family := range fixture.Families() {
		t.Run(family, func(t *testing.T) {
			f := fixture.Load(t, family)
			data := []Datum{{Tokens: f.Short.Tokens}, {Tokens: f.Long.Tokens[:80]}}
			_, onCPU := startFixture(t, closeAfter(t, must(cpu.Open(cpu.Options{}))(t)), f)
			want, wantGradient := gradientOf(t, onCPU, data, weightedSum)
			_, emulated := startFixture(t, openEmulated(t), f)
			got, gotGradient := gradientOf(t, emulated, data, weightedSum)
			for i := range data {
				assertLogprobsNear(t, "adapted", got.Logprobs[i], want.Logprobs[i], logprobTolerance(kernels.BF16))
			}
			assertGradientNear(t, gotGradient, wantGradient, gradientTolerance(kernels.BF16))
		})
	}
}

func TestEmulatedReuseChangesNoBit(t *testing.T) {
	e := startTiny(t, openEmulated(t), withTape(3))
	weights := randomAdapter(t, e, lora.Config{Rank: 16, Targets: []string{"v_proj", "up_proj"}})
	trainer := must(e.NewTrainer(t.Context(), weights))(t)
	r := Request{Prompt: randomTokens(1, 62), Samples: 3, MaxTokens: 5, Temperature: 1, Train: true}
	if result := assertReuseChangesNoBit(t, trainer, sampleStep(t, trainer, []Request{r})); result.Reused != result.Rows {
		t.Errorf("reused %d of %d rows", result.Reused, result.Rows)
	}
}

func TestEmulatedVariantsAgreeToTheBit(t *testing.T) {
	forEachVariant(t, func(t *testing.T, config model.Config) {
		// The sampler decodes in graphs, past a window's edge. The tape has no room for every layer's details.
		trainer := newTrainer(t, startModel(t, openEmulated(t), config, withTapeFor(config, 2)))
		r := Request{Prompt: randomTokens(1, 18), Samples: 3, MaxTokens: 5, Temperature: 1, Train: true}
		snapshot := must(trainer.Snapshot(t.Context()))(t)
		completions := must(trainer.engine.Sample(t.Context(), snapshot, r))(t)
		snapshot.Release()
		result := assertReuseChangesNoBit(t, trainer, dataOf(r, completions))
		if result.Reused != result.Rows {
			t.Errorf("reused %d of %d rows", result.Reused, result.Rows)
		}
		for i, c := range completions {
			assertSameBits(t, "logprobs", result.Logprobs[i], c.Logprobs)
		}
	})
}
