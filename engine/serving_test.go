package engine

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"lockstep/lora"
)

func TestACachedPrefixIsNotComputedAgainAndChangesNoBit(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	adapted := must(e.NewSnapshot(t.Context(), randomAdapter(t, e, lora.Config{Rank: 4})))(t)
	opening := randomTokens(1, 100)
	sample := func(s *lora.Snapshot, ending uint64, cache bool) Completion {
		r := Request{Prompt: slices.Concat(opening, []int32{int32(ending)}, randomTokens(ending, 9)), MaxTokens: 5, Temperature: 1, Cache: cache}
		return must(e.Sample(t.Context(), s, r))(t)[0]
	}
	alone := sample(nil, 3, false)
	first := sample(nil, 2, true)
	otherAdapter := sample(adapted, 3, true)
	second := sample(nil, 3, true)
	if got := []int{first.Cached, otherAdapter.Cached, second.Cached}; !slices.Equal(got, []int{0, 0, 100}) {
		t.Errorf("the cached tokens were %v", got)
	}
	if !slices.Equal(second.Tokens, alone.Tokens) || !slices.Equal(second.Logprobs, alone.Logprobs) {
		t.Errorf("got %v from the cache, and %v alone", second, alone)
	}

	must(e.Score(t.Context(), nil, []Datum{{Tokens: randomTokens(4, 300)}}))(t) // which overwrites the pages
	if after := sample(nil, 3, false); after.Cached != 0 || !slices.Equal(after.Logprobs, alone.Logprobs) {
		t.Errorf("got %v after a pass, and %v alone", after, alone)
	}
}

func TestTheCacheGivesWayToASequenceThatNeedsEveryPage(t *testing.T) {
	e := startTiny(t, openDevice(t), func(p *MemoryPlan) { p.Pages = 17 })
	for seed := range uint64(12) {
		must(e.Sample(t.Context(), nil, Request{Prompt: randomTokens(seed, 70), MaxTokens: 2, Cache: true}))(t)
		check(t, e.do(t.Context(), func() error {
			if branches := len(e.sampler.cache); branches > 2 {
				return fmt.Errorf("the cache holds %d branches of 2 pages", branches)
			}
			return nil
		}))
	}
	long := must(e.Sample(t.Context(), nil, Request{Prompt: randomTokens(99, 900)}))(t)
	if len(long[0].Tokens) != 124 {
		t.Errorf("got %d tokens", len(long[0].Tokens))
	}
}

func TestTrimDropsTheCacheAndChangesNoBit(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	r := Request{Prompt: randomTokens(1, 70), Samples: 2, MaxTokens: 4, Temperature: 1, Cache: true}
	want := must(e.Sample(t.Context(), nil, r))(t)
	check(t, e.Trim(t.Context()))
	got := must(e.Sample(t.Context(), nil, r))(t)
	if _, trims := e.device.(discarder); trims && got[0].Cached != 0 || !sameDraws(got, want) {
		t.Errorf("got %+v after Trim, want %+v", got, want)
	}
}

func TestACrowdedCacheChangesNoSample(t *testing.T) {
	e := startWithHead(t, openDevice(t), func(p *MemoryPlan) { p.Pages = 24 })
	adapters := []*lora.Snapshot{nil, must(e.NewSnapshot(t.Context(), headAdapter(t, e, 16, 1)))(t)}
	random := rand.New(rand.NewPCG(1, 2))
	var requests []Request
	var snapshots []*lora.Snapshot
	var alone [][]Completion
	for i := range 24 {
		r := Request{Prompt: randomTokens(0, 1+random.IntN(140)), Samples: 3, MaxTokens: 6, Temperature: 1, TopP: 1, Seed: uint64(i)}
		snapshot := adapters[random.IntN(2)]
		if i >= 4 && i%2 == 0 { // the next turn of an earlier request
			r.Prompt, snapshot = slices.Concat(requests[i-4].Prompt, alone[i-4][2].Tokens), snapshots[i-4]
		}
		r.Until = func(sample int, tokens []int32, _ []float32) bool { return len(tokens) > 3*sample }
		alone = append(alone, must(e.Sample(t.Context(), snapshot, r))(t))
		r.Cache = true
		requests, snapshots = append(requests, r), append(snapshots, snapshot)
	}
	cached := 0
	for first := 0; first < len(requests); first += 4 {
		together := sampleTogether(t, e, snapshots[first:first+4], requests[first:first+4])
		cached += together[0][0].Cached // which found nothing running
		for i, completions := range together {
			for j, c := range completions {
				assertSameBits(t, fmt.Sprintf("request %d, sample %d", first+i, j), c.Logprobs, alone[first+i][j].Logprobs)
			}
		}
	}
	if cached == 0 {
		t.Error("the cache was never used")
	}
}

func TestAReleasedSnapshotTakesItsCachedPagesAlong(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	adapted := must(e.NewSnapshot(t.Context(), randomAdapter(t, e, lora.Config{Rank: 4})))(t)
	for _, s := range []*lora.Snapshot{nil, adapted} {
		must(e.Sample(t.Context(), s, Request{Prompt: randomTokens(1, 70), MaxTokens: 2, Cache: true}))(t)
	}
	adapted.Release()
	check(t, e.do(t.Context(), func() error { e.collect(); return nil }))
	if load := e.Load(); load.PagesUsed != 2 || load.AdapterBytes != 0 {
		t.Errorf("got %+v, want only the base's 2 pages", load)
	}
}

func TestUntilSeesEveryTokenAndEndsSamplesOneByOne(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	for _, temperature := range []float32{0, 1} { // greedy samples share one branch
		r := Request{Prompt: randomTokens(1, 10), Samples: 4, MaxTokens: 3, Temperature: temperature}
		whole := must(e.Sample(t.Context(), nil, r))(t)
		seen := make([][]int32, r.Samples)
		r.Until = func(sample int, tokens []int32, logprobs []float32) bool {
			seen[sample] = append(seen[sample], tokens[len(logprobs)-1])
			return len(tokens) == sample+1
		}
		for i, c := range must(e.Sample(t.Context(), nil, r))(t) {
			want := whole[i].Tokens[:min(i+1, 3)]
			if !slices.Equal(c.Tokens, want) || !slices.Equal(seen[i], want) || c.Truncated != (i == 3) {
				t.Errorf("sample %d is %+v after %v, want %v", i, c, seen[i], want)
			}
		}
	}
}

func TestAPanicInUntilFailsOnlyItsRequest(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	r := Request{Prompt: []int32{1}, Samples: 2, MaxTokens: 2, Until: func(int, []int32, []float32) bool { panic("oops") }}
	if _, err := e.Sample(t.Context(), nil, r); err == nil || !strings.Contains(err.Error(), "oops") {
		t.Errorf("got %v", err)
	}
	r.Until = nil
	must(e.Sample(t.Context(), nil, r))(t)
}

func TestATrainerLeavesTheDeviceAndReturnsWithTheSameBits(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	ctx := t.Context()
	loss := SumTokens(func(_, _ int, logp float64) (float64, float64) { return CrossEntropy(logp, 1) })
	train := func(leaves bool) []float32 {
		trainer := must(e.NewTrainer(ctx, randomAdapter(t, e, lora.Config{Rank: 4})))(t)
		for call := range uint64(4) {
			must(trainer.ForwardBackward(ctx, []Datum{{Tokens: randomTokens(call, 20)}}, loss))(t)
			if leaves {
				state, gradient := must(trainer.State(ctx))(t), must(trainer.Gradient(ctx))(t)
				trainer.Close()
				trainer = must(e.RestoreTrainer(ctx, state))(t)
				check(t, trainer.SetGradient(ctx, gradient))
			}
			if call%2 == 1 {
				must(trainer.OptimStep(ctx, AdamW{LearningRate: 0.01, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8}))(t)
			}
		}
		defer trainer.Close()
		return must(trainer.Weights(ctx))(t).Values
	}
	if !slices.Equal(train(true), train(false)) {
		t.Error("the weights differ")
	}
}

func TestThePlannedTrainersFitAndNoMore(t *testing.T) {
	plan := must(PlanMemory(openDevice(t), tinyConfig(), Limits{Context: 64, Trainers: 3, Snapshots: 1, Memory: 1 << 30}))(t)
	e := startTiny(t, openDevice(t), func(p *MemoryPlan) { *p = plan })
	weights := randomAdapter(t, e, lora.Config{Rank: defaultRank})
	for range 3 {
		must(e.NewTrainer(t.Context(), weights))(t)
	}
	if _, err := e.NewTrainer(t.Context(), weights); !errors.Is(err, lora.ErrFull) {
		t.Errorf("got %v", err)
	}
	if got := e.Load().AdapterBytes; got != 3*weights.Layout.AdapterBytes() {
		t.Errorf("the adapters take %d bytes", got)
	}
}
