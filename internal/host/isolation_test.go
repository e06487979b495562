package host

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"lockstep/engine"
	"lockstep/lora"
)

// learning is what a client does to its adapter, through the host or straight on an engine.
type learning interface {
	ForwardBackward(context.Context, []engine.Datum, engine.Loss) (engine.Result, error)
	OptimStep(context.Context, engine.AdamW) (engine.Stats, error)
	State(context.Context) (*lora.State, error)
}

type sampling func(engine.Request) ([]engine.Completion, error)

// play runs a client's seeded program, and returns every number that it saw. %v prints floats so that they read back.
func play(ctx context.Context, seed uint64, trainer learning, freeze func() (sampling, error)) (seen []string) {
	random := rand.New(rand.NewPCG(seed, 2))
	note := func(values ...any) { seen = append(seen, fmt.Sprint(values...)) }
	var samplers []sampling
	for step := range 30 {
		switch action := random.IntN(6); {
		case step == 0 || action == 0:
			sampler, err := freeze()
			if err != nil {
				return append(seen, err.Error())
			}
			samplers = append(samplers, sampler)
		case action <= 2:
			result, err := trainer.ForwardBackward(ctx, []engine.Datum{{Tokens: randomTokens(random, 9)}}, likelihood)
			note(result.Loss, result.Logprobs, err)
		case action == 3:
			note(trainer.OptimStep(ctx, adamW))
		default:
			completions, err := samplers[random.IntN(len(samplers))](engine.Request{
				Prompt: []int32{7, 8, 9}, Samples: 2, MaxTokens: 4, Temperature: 1, Seed: random.Uint64(), Train: true, Cache: true,
			})
			note(err)
			for _, c := range completions {
				note(c.Tokens, c.Logprobs)
			}
		}
	}
	note(trainer.OptimStep(ctx, adamW))
	state, err := trainer.State(ctx)
	if err != nil {
		return append(seen, err.Error())
	}
	note(state.Steps, state.Weights.Values, state.Moment1, state.Moment2)
	return seen
}

func playAlone(t *testing.T, e *engine.Engine, seed uint64, w *lora.Weights) []string {
	trainer := must(e.NewTrainer(t.Context(), w))(t)
	defer trainer.Close()
	var snapshots []*lora.Snapshot
	seen := play(t.Context(), seed, trainer, func() (sampling, error) {
		s := must(trainer.Snapshot(t.Context()))(t)
		snapshots = append(snapshots, s)
		return func(r engine.Request) ([]engine.Completion, error) { return e.Sample(t.Context(), s, r) }, nil
	})
	for _, s := range snapshots {
		s.Release()
	}
	return seen
}

// misbehave makes calls that fail or are cancelled midway, until ctx ends.
func misbehave(ctx context.Context, trainer *Trainer, diverged *Sampler) (failures int) {
	count := func(_ any, err error) {
		if err != nil {
			failures++
		}
	}
	for ctx.Err() == nil {
		count(diverged.Sample(ctx, engine.Request{Prompt: []int32{7, 8, 9}, MaxTokens: 3, Cache: true}))
		count(trainer.ForwardBackward(ctx, someData(), func(int, []float32, []float32) float64 { panic("a bad loss") }))
		count(trainer.ForwardBackward(ctx, []engine.Datum{{Tokens: []int32{1, vocab}}}, likelihood))
		if sampler, err := trainer.Freeze(ctx); err == nil {
			brief, cancel := context.WithCancel(ctx)
			count(sampler.Sample(brief, engine.Request{Prompt: []int32{7, 8, 9}, Until: func(int, []int32, []float32) bool {
				cancel()
				return false
			}}))
			cancel()
			sampler.Close()
		}
	}
	return failures
}

func TestInterleavedClientsGetTheBitsThatEachGetsAlone(t *testing.T) {
	const clients = 8
	roomy, tiny := startEngine(t, 1, 32), startEngine(t, 1, 2)
	largest := valueBytes(randomAdapter(t, tiny, 32, 0).Layout)
	h := startHost(t, tiny, Options{Memory: 30 * largest, SpillDir: t.TempDir()})

	diverged := randomAdapter(t, tiny, 16, 0)
	for i := range diverged.Values {
		diverged.Values[i] = float32(math.NaN())
	}
	badTrainer := must(h.NewTrainer(&lora.State{Weights: randomAdapter(t, tiny, 16, 99)}))(t)
	badSampler := must(h.NewSampler(diverged))(t)
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	failures := make(chan int, 1)
	go func() { failures <- misbehave(ctx, badTrainer, badSampler) }()

	var group sync.WaitGroup
	var together [clients][]string
	adapter := func(seed uint64) *lora.Weights { return randomAdapter(t, tiny, 16<<(seed%2), seed) }
	for seed := range uint64(clients) {
		trainer := must(h.NewTrainer(&lora.State{Weights: adapter(seed)}))(t)
		group.Go(func() {
			together[seed] = play(ctx, seed, trainer, func() (sampling, error) {
				s, err := trainer.Freeze(ctx)
				return func(r engine.Request) ([]engine.Completion, error) { return s.Sample(ctx, r) }, err
			})
		})
	}
	group.Wait()
	stop()
	if s, failed := h.Stats(), <-failures; s.Evictions < 5*clients || s.SpilledBytes == 0 || failed < 4 {
		t.Errorf("the clients did not get in each other's way: %d failed calls, %+v", failed, s)
	}
	for seed := range uint64(clients) {
		if alone := playAlone(t, roomy, seed, adapter(seed)); !slices.Equal(together[seed], alone) {
			t.Errorf("client %d saw other numbers than alone:\n%.200q\n%.200q", seed, together[seed], alone)
		}
	}
	h.Close()
	assertEmpty(t, h)
	// The engine has all of its room again.
	trainer := must(tiny.NewTrainer(t.Context(), adapter(1)))(t)
	must(trainer.Snapshot(t.Context()))(t)
	must(tiny.NewSnapshot(t.Context(), adapter(1)))(t)
}
