package engine

import (
	"testing"

	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// memoryMeter is a device that tracks its allocations and the largest logits.
type memoryMeter struct {
	kernels.Backend
	allocated, peak, logitBytes int
}

func (d *memoryMeter) Alloc(size int) (kernels.Buffer, error) {
	d.allocated += size
	d.peak = max(d.peak, d.allocated)
	return d.Backend.Alloc(size)
}

func (d *memoryMeter) Free(b kernels.Buffer) {
	d.allocated -= b.Size
	d.Backend.Free(b)
}

func (d *memoryMeter) Logprobs(logp, lse, logits, picks kernels.Tensor) {
	d.logitBytes = max(d.logitBytes, logits.Buffer().Size)
	d.Backend.Logprobs(logp, lse, logits, picks)
}

func TestLogitMemoryDoesNotGrowWithLength(t *testing.T) {
	config := tinyConfig()
	config.Layers, config.Hidden, config.Vocab = 1, 8, 151936
	config.Heads.Query = 1
	const length = 20480 // 11.6 GiB of logits, were they held at once
	device := &memoryMeter{Backend: openDevice(t)}
	e := must(New(device, config, model.RandomWeights(1), Limits{Context: length, Memory: 2 << 30}))(t)
	defer e.Close()

	must(e.Score(t.Context(), nil, []Datum{{Tokens: randomTokens(1, e.memory.LogitRows+1)}}))(t)
	short := device.logitBytes
	long := must(e.Score(t.Context(), nil, []Datum{{Tokens: randomTokens(1, length)}}))(t)
	if len(long[0]) != length-1 || device.logitBytes != short || device.peak > 2<<30 {
		t.Errorf("%d logprobs took %d bytes of logits and %d in all; one chunk took %d", len(long[0]), device.logitBytes, device.peak, short)
	}
}

func TestAnImpossibleJobIsRefusedWithWhatItNeeds(t *testing.T) {
	device := &memoryMeter{Backend: openDevice(t)}
	config := tinyConfig()
	config.Layers, config.Hidden, config.FFN, config.Vocab = 28, 1024, 3072, 151936
	_, err := New(device, config, model.RandomWeights(1), Limits{Context: 20480, Memory: 1 << 30})
	assertErrorHas(t, err, "needs at least")
	assertErrorHas(t, err, "may use 1.00 GiB")
	if device.peak != 0 {
		t.Errorf("%d bytes were allocated before the refusal", device.peak)
	}
}

// smallestPlan returns the plan for the lowest ceiling that is accepted.
func smallestPlan(t *testing.T, device kernels.Backend, limits Limits) MemoryPlan {
	refused, accepted := 1, 1<<30
	for accepted-refused > 1 {
		limits.Memory = (refused + accepted) / 2
		if _, err := PlanMemory(device, tinyConfig(), limits); err == nil {
			accepted = limits.Memory
		} else {
			refused = limits.Memory
		}
	}
	limits.Memory = accepted
	plan := must(PlanMemory(device, tinyConfig(), limits))(t)
	if plan.Total() > accepted {
		t.Fatalf("the plan takes %d bytes, over its ceiling of %d", plan.Total(), accepted)
	}
	return plan
}

func TestTheSmallestPlanRunsAWholeContext(t *testing.T) {
	device := &memoryMeter{Backend: openDevice(t)}
	plan := smallestPlan(t, device, Limits{Context: 600})
	e := must(start(device, tinyConfig(), model.RandomWeights(1), plan))(t)
	trainer := must(e.NewTrainer(t.Context(), randomAdapter(t, e, lora.Config{Rank: defaultRank})))(t)
	assertTrainerAgrees(t, trainer, Request{Prompt: randomTokens(1, 500), Samples: 5, Temperature: 1})
	assertTrainerAgrees(t, trainer, Request{Prompt: randomTokens(2, 10), Samples: 300, MaxTokens: 3, Temperature: 1})
	e.Close()
	if planned := plan.Total() - plan.Overhead; device.peak > planned || device.allocated != 0 {
		t.Errorf("allocated up to %d bytes of %d planned, and %d after Close", device.peak, planned, device.allocated)
	}
}

func TestTheDefaultContextShrinksToFit(t *testing.T) {
	device := openDevice(t)
	ceiling := smallestPlan(t, device, Limits{Context: 4096}).Total()
	if plan := must(PlanMemory(device, tinyConfig(), Limits{Memory: ceiling}))(t); plan.Context != 4096 {
		t.Errorf("the context is %d, want the 4096 that fit", plan.Context)
	}
}
