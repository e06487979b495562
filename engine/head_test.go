package engine

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/kernels"
	"lockstep/lora"
	"lockstep/model"
)

// startWithHead is startTiny with a plan for adapters on the head.
func startWithHead(t *testing.T, device kernels.Backend, adjust func(*MemoryPlan)) *Engine {
	t.Helper()
	return startTiny(t, device, func(p *MemoryPlan) {
		*p = must(PlanMemory(device, tinyConfig(), Limits{Context: 1024, Sequences: 32, Snapshots: 8, Memory: 1 << 30, Head: true}))(t)
		if adjust != nil {
			adjust(p)
		}
	})
}

func headAdapter(t *testing.T, e *Engine, rank int, seed uint64) *lora.Weights {
	t.Helper()
	return randomAdapter(t, e, lora.Config{Rank: rank, Seed: seed, Targets: lora.AllTargets(e.Sites())})
}

// onBothDevices runs a small test on the device under test, and on the emulator.
func onBothDevices(t *testing.T, test func(*testing.T, kernels.Backend)) {
	t.Run("device", func(t *testing.T) { test(t, openDevice(t)) })
	t.Run("emulated", func(t *testing.T) { test(t, openEmulated(t)) })
}

func TestAnAdaptedHeadMatchesPEFT(t *testing.T) {
	for _, family := range fixture.Families() {
		t.Run(family, func(t *testing.T) { assertHeadMatches(t, openDevice(t), fixture.LoadHead(t, family)) })
	}
	t.Run("emulated, with an odd vocabulary", func(t *testing.T) { assertHeadMatches(t, openEmulated(t), fixture.LoadHead(t, "qwen2")) })
}

func assertHeadMatches(t *testing.T, device kernels.Backend, f fixture.Head) {
	config := must(model.ReadConfig(f.Model))(t)
	weights := must(model.OpenCheckpoint(f.Model, config, nil))(t)
	packing := Packing{BatchRows: 256, MaxRows: 256, LogitRows: 16}
	e := must(New(device, config, weights, Limits{Context: 64, Memory: 1 << 30, Head: true, Packing: packing}))(t)
	t.Cleanup(e.Close)
	check(t, weights.Close())
	trainer := must(e.NewTrainer(t.Context(), must(lora.Read(f.Adapter, e.Sites()))(t)))(t)
	d := Datum{Tokens: f.Tokens}
	for position, tokens := range f.Targets {
		for _, token := range tokens {
			d.Targets = append(d.Targets, Target{position, token})
		}
	}
	result, gradient := gradientOf(t, trainer, []Datum{d}, SumTokens(func(_, target int, logp float64) (float64, float64) {
		return CrossEntropy(logp, -f.Weights[target])
	}))
	dtype := e.memory.Device.DType
	assertLogprobsNear(t, "adapted", result.Logprobs[0], f.Logprobs, logprobTolerance(dtype))
	wantGradient := must(lora.Read(f.Gradient, e.Sites()))(t).Values
	if dtype == kernels.BF16 {
		assertGradientNear(t, gradient, wantGradient, f.BF16GradientError)
		return // bf16 swaps tokens that are almost equally likely
	}
	assertGradientNear(t, gradient, wantGradient, gradientTolerance(dtype))
	for i, top := range must(e.Top(t.Context(), must(trainer.Snapshot(t.Context()))(t), d, 3))(t) {
		want := f.Likeliest[d.Targets[i].Position]
		if !slices.EqualFunc(top, want, func(a Alternative, token int32) bool { return a.Token == token }) {
			t.Errorf("the likeliest tokens at target %d are %v, want %v", i, top, want)
		}
	}
}

// sampleTogether makes sure that the requests share their batches.
func sampleTogether(t *testing.T, e *Engine, snapshots []*lora.Snapshot, requests []Request) [][]Completion {
	t.Helper()
	groups := make([]*group, len(requests))
	check(t, e.do(t.Context(), func() error {
		for i, r := range requests {
			groups[i] = &group{Request: r, ctx: t.Context(), snapshot: snapshots[i], cached: -1, done: make(chan error, 1)}
			e.sampler.add(groups[i])
		}
		return nil
	}))
	var completions [][]Completion
	for _, g := range groups {
		check(t, <-g.done)
		completions = append(completions, g.completions)
	}
	return completions
}

func TestEachRowSamplesFromItsOwnHead(t *testing.T) {
	onBothDevices(t, func(t *testing.T, device kernels.Backend) {
		e := startWithHead(t, device, func(p *MemoryPlan) { p.graphs = true })
		snapshots := []*lora.Snapshot{
			newSnapshot(t, e, lora.Config{Rank: 32, Seed: 1, Targets: []string{lora.Head}}),
			must(e.NewSnapshot(t.Context(), headAdapter(t, e, 16, 2)))(t),
			nil,
			newSnapshot(t, e, lora.Config{Rank: 32, Seed: 3}),
		}
		// As they end, the head's rank falls to 16 and to none, while the batch keeps its size and rank.
		var requests []Request
		for i := range snapshots {
			requests = append(requests, Request{
				Prompt: randomTokens(1, 5), Samples: []int{1, 1, 2, 3}[i], MaxTokens: min(2+2*i, 6), Temperature: 0.9, TopP: 1, Seed: 1,
			})
		}
		first := map[float32]bool{}
		for i, completions := range sampleTogether(t, e, snapshots, requests) {
			for j, scored := range must(e.Score(t.Context(), snapshots[i], dataOf(requests[i], completions)))(t) {
				assertSameBits(t, fmt.Sprintf("request %d, sample %d", i, j), completions[j].Logprobs, scored)
			}
			first[completions[0].Logprobs[0]] = true
		}
		if len(first) != len(snapshots) {
			t.Errorf("%d adapters gave only the logprobs %v", len(snapshots), first)
		}
	})
}

func TestAnAdaptedHeadSamplesTrainsAndReusesToTheBit(t *testing.T) {
	onBothDevices(t, func(t *testing.T, device kernels.Backend) {
		e := startWithHead(t, device, func(p *MemoryPlan) { p.LogitRows = 9; withTape(3)(p) })
		trainer := must(e.NewTrainer(t.Context(), headAdapter(t, e, 16, 1)))(t)
		r := Request{Prompt: randomTokens(1, 12), Samples: 3, MaxTokens: 4, Temperature: 0.8, Train: true}
		completions := must(e.Sample(t.Context(), must(trainer.Snapshot(t.Context()))(t), r))(t)
		var data []Datum
		for _, d := range dataOf(r, completions) {
			data = append(data, shifted(d))
		}
		result := assertReuseChangesNoBit(t, trainer, data)
		if result.Reused != result.Rows {
			t.Errorf("reused %d of %d rows", result.Reused, result.Rows)
		}
		for i, c := range completions {
			assertSameBits(t, fmt.Sprint("completion ", i), result.Logprobs[i][len(r.Prompt)-1:], c.Logprobs)
		}
	})
}

func TestALossOfZeroLeavesNoGradient(t *testing.T) {
	onBothDevices(t, func(t *testing.T, device kernels.Backend) {
		e := startWithHead(t, device, nil)
		trainer := must(e.NewTrainer(t.Context(), headAdapter(t, e, 16, 1)))(t)
		_, gradient := gradientOf(t, trainer, []Datum{{Tokens: randomTokens(1, 5)}}, func(int, []float32, []float32) float64 { return 0 })
		assertSameBits(t, "gradient", gradient, make([]float32, len(gradient)))
	})
}

func TestPlanningForTheHeadChangesNoOtherAdapter(t *testing.T) {
	want, wantGradient := gradientOf(t, newTrainer(t, startTiny(t, openDevice(t), nil)), branchingData(), weightedSum)
	got, gradient := gradientOf(t, newTrainer(t, startWithHead(t, openDevice(t), nil)), branchingData(), weightedSum)
	assertSameBits(t, "logprobs", slices.Concat(got.Logprobs...), slices.Concat(want.Logprobs...))
	assertSameBits(t, "gradient", gradient, wantGradient)
}

func TestAnAdaptedHeadMustBePlannedFor(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	if _, err := e.NewSnapshot(t.Context(), headAdapter(t, e, 16, 1)); err == nil || !strings.Contains(err.Error(), "Limits.Head") {
		t.Errorf("got error %v, want one that names Limits.Head", err)
	}
}
