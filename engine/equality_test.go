package engine

import (
	"fmt"
	"reflect"
	"slices"
	"sync"
	"testing"

	"lockstep/lora"
	"lockstep/model"
)

// assertTrainerAgrees checks the sampled logprobs against the trainer's, alone and among strangers.
func assertTrainerAgrees(t *testing.T, trainer *Trainer, r Request) {
	t.Helper()
	e := trainer.engine
	snapshot := must(trainer.Snapshot(t.Context()))(t)
	defer snapshot.Release()
	completions := must(e.Sample(t.Context(), snapshot, r))(t)
	data := dataOf(r, completions)

	crowd := append(slices.Clone(data), Datum{Tokens: randomTokens(8, 21)}, Datum{Tokens: r.Prompt[:9]})
	trained := must(trainer.ForwardBackward(t.Context(), crowd, weightedSum))(t)
	for i, c := range completions {
		assertSameBits(t, fmt.Sprintf("completion %d in training", i), trained.Logprobs[i], c.Logprobs)
	}
	last := len(data) - 1
	alone := must(e.Score(t.Context(), snapshot, data[last:]))(t)
	assertSameBits(t, "a completion scored alone", alone[0], completions[last].Logprobs)
}

func TestSamplerAndTrainerAgreeToTheBit(t *testing.T) {
	forEachModel(t, samplerAndTrainerAgreeToTheBit)
}

func samplerAndTrainerAgreeToTheBit(t *testing.T, config model.Config) {
	trainer := newTrainer(t, startModel(t, openDevice(t), config, nil))
	for _, r := range []Request{
		{Prompt: randomTokens(1, 250), Samples: 8, MaxTokens: 300, Temperature: 1},
		{Prompt: randomTokens(2, 64), Samples: 5, MaxTokens: 70, Temperature: 0.5, TopP: 0.75},
		{Prompt: randomTokens(3, 511), Samples: 6, MaxTokens: 20, Temperature: 1.3, TopK: 2},
		{Prompt: randomTokens(4, 1000), Samples: 2},
	} {
		assertTrainerAgrees(t, trainer, r)
		must(trainer.OptimStep(t.Context(), AdamW{LearningRate: 1e-3, Eps: 1e-8}))(t)
	}
}

// mixedRequests share prefixes of all lengths, and end at different times.
func mixedRequests() []Request {
	system := randomTokens(1, 150)
	var requests []Request
	for i, shared := range []int{150, 150, 149, 128, 70, 64, 3, 0, 150, 20, 150, 127} {
		requests = append(requests, Request{
			Prompt:      slices.Concat(system[:shared], randomTokens(uint64(i), i%4*9+min(i, 1))),
			Samples:     1 + i*5%7,
			MaxTokens:   40 + 10*i,
			Temperature: []float32{1, 0.2, 0}[i%3],
			Seed:        uint64(i),
			Stop:        []int32{5},
		})
	}
	return append(requests, Request{Prompt: system[:1], Samples: 40, MaxTokens: 9, Temperature: 0.7})
}

func mixedSnapshots(t *testing.T, e *Engine) []*lora.Snapshot {
	return []*lora.Snapshot{
		newSnapshot(t, e, lora.Config{Rank: 16, Seed: 1}),
		nil,
		newSnapshot(t, e, lora.Config{Rank: 32, Seed: 2, Targets: someTargets(e)}),
		newSnapshot(t, e, lora.Config{Rank: 16, Seed: 3}),
	}
}

func TestSamplesDoNotDependOnScheduling(t *testing.T) {
	forEachModel(t, samplesDoNotDependOnScheduling)
}

func samplesDoNotDependOnScheduling(t *testing.T, config model.Config) {
	requests := mixedRequests()
	alone := startModel(t, openDevice(t), config, nil)
	snapshots := mixedSnapshots(t, alone)
	want := make([][]Completion, len(requests))
	for i, r := range requests {
		snapshot := snapshots[i/2%len(snapshots)]
		want[i] = must(alone.Sample(t.Context(), snapshot, r))(t)
		for j, scored := range must(alone.Score(t.Context(), snapshot, dataOf(r, want[i])))(t) {
			assertSameBits(t, fmt.Sprintf("request %d, sample %d", i, j), want[i][j].Logprobs, scored)
		}
	}

	for name, adjust := range map[string]func(*MemoryPlan){
		"together":          nil,
		"evicted":           func(p *MemoryPlan) { p.Pages = 7 },
		"chunked prefill":   func(p *MemoryPlan) { p.prefillRows = 37 },
		"three at a time":   func(p *MemoryPlan) { p.Sequences = 3 },
		"graphs or eagerly": func(p *MemoryPlan) { p.graphs = !p.graphs },
	} {
		t.Run(name, func(t *testing.T) {
			e := startModel(t, openDevice(t), config, adjust)
			snapshots := mixedSnapshots(t, e)
			var calls sync.WaitGroup
			for i, r := range requests {
				calls.Go(func() {
					snapshot := snapshots[i/2%len(snapshots)]
					got, err := e.Sample(t.Context(), snapshot, r)
					if err != nil || !sameDraws(got, want[i]) {
						t.Errorf("request %d differs from the same request alone (error: %v)", i, err)
					}
					// Scoring takes the workspace while others still wait to sample.
					if _, err := e.Score(t.Context(), snapshot, dataOf(r, got)); err != nil {
						t.Error(err)
					}
				})
			}
			calls.Wait()
			assertPagesAreFree(t, e)
		})
	}
}

// sameDraws leaves out Cached, which is the one thing that does depend on the other requests.
func sameDraws(got, want []Completion) bool {
	return slices.EqualFunc(got, want, func(a, b Completion) bool {
		a.Cached = b.Cached
		return reflect.DeepEqual(a, b)
	})
}

func assertPagesAreFree(t *testing.T, e *Engine) {
	t.Helper()
	check(t, e.do(t.Context(), func() error {
		if free := len(e.sampler.pool.free); free != e.memory.Pages {
			return fmt.Errorf("%d of %d pages are free after sampling", free, e.memory.Pages)
		}
		return nil
	}))
}

// branchingData has a long shared prompt, branches within and across pages, a prefix and a twin.
func branchingData() []Datum {
	prompt := randomTokens(1, 70)
	stem := randomTokens(2, 60)
	return []Datum{
		continuation(prompt, stem),
		continuation(prompt, slices.Concat(stem[:5], randomTokens(3, 11))),
		continuation(prompt, slices.Concat(stem[:58], randomTokens(4, 30))),
		continuation(prompt, stem[:20]),
		continuation(prompt, stem),
		continuation(prompt, randomTokens(5, 2)),
		continuation(randomTokens(6, 1), randomTokens(7, 5)),
	}
}

func TestForestAgreesWithFlatSequences(t *testing.T) {
	forEachModel(t, forestAgreesWithFlatSequences)
}

func forestAgreesWithFlatSequences(t *testing.T, config model.Config) {
	e := startModel(t, openDevice(t), config, nil)
	trainer := newTrainer(t, e)
	data := branchingData()
	together, got := gradientOf(t, trainer, data, weightedSum)
	if want := 70 + 59 + 10 + 29 + 1 + 5; together.Rows != want {
		t.Errorf("computed %d rows, want the %d distinct ones", together.Rows, want)
	}

	for i := range data {
		alone := must(trainer.ForwardBackward(t.Context(), data[i:i+1], func(_ int, dlogp, logp []float32) float64 {
			return weightedSum(i, dlogp, logp)
		}))(t)
		assertSameBits(t, fmt.Sprintf("datum %d", i), together.Logprobs[i], alone.Logprobs[0])
	}
	want := must(trainer.Gradient(t.Context()))(t).Values
	assertGradientNear(t, got, want, gradientTolerance(e.memory.Device.DType))
}

func TestRecomputedLayersGiveTheSameGradient(t *testing.T) {
	forEachModel(t, recomputedLayersGiveTheSameGradient)
}

func recomputedLayersGiveTheSameGradient(t *testing.T, config model.Config) {
	data := branchingData()
	_, want := gradientOf(t, newTrainer(t, startModel(t, openDevice(t), config, nil)), data, weightedSum)
	size := slices.Collect(pack(data, 1024, 1024))[0].size()
	for kept := 1; kept < config.Layers; kept++ {
		e := startModel(t, openDevice(t), config, func(p *MemoryPlan) {
			p.Sequences, p.Pages, p.prefillRows = 1, 1, 1 // so that sampling fits any workspace
			p.Workspace = p.passBytes(config, size, kept)
		})
		if got := e.layersThatFit(size); got != kept {
			t.Fatalf("%d layers fit a workspace sized for %d", got, kept)
		}
		_, got := gradientOf(t, newTrainer(t, e), data, weightedSum)
		assertSameBits(t, fmt.Sprintf("gradient with %d layers kept", kept), got, want)
	}
}

func TestMicroBatchesAndLogitChunksChangeOnlyRounding(t *testing.T) {
	forEachModel(t, microBatchesAndLogitChunksChangeOnlyRounding)
}

func microBatchesAndLogitChunksChangeOnlyRounding(t *testing.T, config model.Config) {
	data := branchingData()
	whole, want := gradientOf(t, newTrainer(t, startModel(t, openDevice(t), config, nil)), data, weightedSum)
	e := startModel(t, openDevice(t), config, func(p *MemoryPlan) { p.BatchRows, p.MaxRows, p.LogitRows = 16, 160, 7 })
	split, got := gradientOf(t, newTrainer(t, e), data, weightedSum)
	if split.Rows <= whole.Rows {
		t.Fatalf("computed %d rows, so the tree of %d was not cut", split.Rows, whole.Rows)
	}
	assertSameBits(t, "logprobs", slices.Concat(split.Logprobs...), slices.Concat(whole.Logprobs...))
	assertGradientNear(t, got, want, gradientTolerance(e.memory.Device.DType))
}
