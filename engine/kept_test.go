package engine

import (
	"context"
	"slices"
	"sync"
	"testing"

	"lockstep/lora"
)

// converse takes four turns, each after 30 more tokens, and returns them as one datum with its logprobs.
func converse(ctx context.Context, e *Engine, s *lora.Snapshot, seed uint64, keep bool) (Datum, []float32, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var d Datum
	var logprobs []float32
	for turn := range uint64(4) {
		d.Tokens = append(d.Tokens, randomTokens(seed*turn, 30)...)
		d.Mask = append(d.Mask, make([]bool, 30)...)
		r := Request{Prompt: slices.Clone(d.Tokens), MaxTokens: 10 + int(seed), Temperature: 1, Seed: seed, Keep: keep, Train: true}
		completions, err := e.Sample(ctx, s, r)
		if err != nil {
			return d, nil, err
		}
		d.Tokens = append(d.Tokens, completions[0].Tokens...)
		d.Mask = append(d.Mask, slices.Repeat([]bool{true}, r.MaxTokens)...)
		logprobs = append(logprobs, completions[0].Logprobs...)
	}
	return d, logprobs, nil
}

func TestALaterTurnComputesOnlyItsNewTokens(t *testing.T) {
	for keep, want := range map[bool]int{true: 29 + 3*30, false: 29 + 70 + 111 + 152} {
		e := startTiny(t, openDevice(t), nil)
		_, _, err := converse(t.Context(), e, nil, 1, keep)
		check(t, err)
		if e.sampler.prefilled != want {
			t.Errorf("with Keep %v, %d rows were prefilled, want %d", keep, e.sampler.prefilled, want)
		}
	}
}

func TestKeptPagesChangeNoBitHoweverFewThereAre(t *testing.T) {
	for _, pages := range []int{5, 8, 14, 20} {
		e := startTiny(t, openDevice(t), func(p *MemoryPlan) {
			withTape(3)(p)
			p.Pages = pages
		})
		trainer := newTrainer(t, e)
		snapshot := must(trainer.Snapshot(t.Context()))(t)
		data, sampled := make([]Datum, 6), make([][]float32, 6)
		var conversations sync.WaitGroup
		for i := range data {
			conversations.Go(func() {
				var err error
				if data[i], sampled[i], err = converse(t.Context(), e, snapshot, uint64(i), true); err != nil {
					t.Error(err)
				}
			})
		}
		conversations.Wait()
		snapshot.Release()
		result := assertReuseChangesNoBit(t, trainer, data)
		assertSameBits(t, "logprobs", slices.Concat(sampled...), slices.Concat(result.Logprobs...))
		if free := len(e.sampler.pool.free); free != pages {
			t.Errorf("%d of %d pages are free at the end", free, pages)
		}
	}
}

func TestKeptPagesServeOnlyTheirSnapshotAndNoPassComesBetween(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	first, second := newSnapshot(t, e, lora.Config{Rank: 16, Seed: 1}), newSnapshot(t, e, lora.Config{Rank: 16, Seed: 2})
	r := Request{Prompt: randomTokens(1, 100), MaxTokens: 5, Temperature: 1, Keep: true}
	want := must(e.Sample(t.Context(), first, r))(t)[0].Logprobs
	other := must(e.Sample(t.Context(), second, r))(t)
	scored := must(e.Score(t.Context(), second, append(dataOf(r, other), Datum{Tokens: randomTokens(2, 1000)})))(t)
	assertSameBits(t, "under another snapshot", other[0].Logprobs, scored[0])

	before := e.sampler.prefilled
	assertSameBits(t, "after a pass", must(e.Sample(t.Context(), first, r))(t)[0].Logprobs, want)
	if rows := e.sampler.prefilled - before; rows != 99 {
		t.Errorf("after a pass, %d rows of the prompt were computed, want 99", rows)
	}
}

func TestKeptPagesAreFreedWhenTheirContextEnds(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	ctx, stop := context.WithCancel(t.Context())
	must(e.Sample(ctx, nil, Request{Prompt: randomTokens(1, 100), Samples: 4, MaxTokens: 5, Temperature: 1, Keep: true}))(t)
	stop()
	must(e.Sample(t.Context(), nil, Request{Prompt: randomTokens(2, 3), MaxTokens: 1}))(t)
	check(t, e.do(t.Context(), func() error {
		if free := len(e.sampler.pool.free); free != e.memory.Pages {
			t.Errorf("%d of %d pages are free", free, e.memory.Pages)
		}
		return nil
	}))
}

func TestKeptPagesAreFreedOnceContinued(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	r := Request{Prompt: randomTokens(1, 100), MaxTokens: 5, Temperature: 1, Keep: true}
	turn := must(e.Sample(t.Context(), nil, r))(t)[0]
	must(e.Sample(t.Context(), nil, Request{Prompt: slices.Concat(r.Prompt, turn.Tokens), MaxTokens: 2}))(t)
	check(t, e.do(t.Context(), func() error {
		if free := len(e.sampler.pool.free); free != e.memory.Pages {
			t.Errorf("%d of %d pages are free", free, e.memory.Pages)
		}
		return nil
	}))
}
