package host

import (
	"errors"
	"os"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"lockstep/engine"
	"lockstep/lora"
)

func TestTrainingReusesTheForwardOfItsSampler(t *testing.T) {
	e := startEngine(t, 1, 2)
	h := startHost(t, e, Options{})
	trainer := must(h.NewTrainer(&lora.State{Weights: randomAdapter(t, e, 32, 1)}))(t)
	// Earlier samplers stay open, and must make way on the device.
	for step := range 3 {
		sampler := must(trainer.Freeze(t.Context()))(t)
		r := engine.Request{Prompt: []int32{1, 2, 3}, MaxTokens: 5, Temperature: 1, Train: true}
		c := must(sampler.Sample(t.Context(), r))(t)[0]
		result := must(trainer.ForwardBackward(t.Context(), []engine.Datum{{Tokens: slices.Concat(r.Prompt, c.Tokens)}}, likelihood))(t)
		if result.Reused == 0 || !slices.Equal(result.Logprobs[0][2:], c.Logprobs) {
			t.Errorf("step %d reused %d rows, and scored %v as %v", step, result.Reused, c.Logprobs, result.Logprobs)
		}
		must(trainer.OptimStep(t.Context(), adamW))(t)
	}
}

func TestSamplersOfOneStepShareMemoryAndOutliveTheTrainer(t *testing.T) {
	e := startEngine(t, 1, 1)
	h := startHost(t, e, Options{})
	w := randomAdapter(t, e, 32, 1)
	trainer := must(h.NewTrainer(&lora.State{Weights: w}))(t)
	first, second := must(trainer.Freeze(t.Context()))(t), must(trainer.Freeze(t.Context()))(t)
	want := must(trainer.ForwardBackward(t.Context(), someData(), likelihood))(t).Logprobs
	must(trainer.OptimStep(t.Context(), adamW))(t)
	trainer.Close()
	if got := h.Stats().MemoryBytes; got != valueBytes(w.Layout) {
		t.Errorf("two samplers take %d bytes, want %d", got, valueBytes(w.Layout))
	}
	first.Close()
	first.Close()
	if got := must(second.Score(t.Context(), someData()))(t); !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	_, samplerErr := first.Score(t.Context(), someData())
	_, trainerErr := trainer.State(t.Context())
	if !errors.Is(samplerErr, ErrClosed) || !errors.Is(trainerErr, ErrClosed) {
		t.Errorf("closed ones gave %v and %v", samplerErr, trainerErr)
	}
	second.Close()
	assertEmpty(t, h)
}

func TestLoadStartsAgainWithoutTheGradient(t *testing.T) {
	e := startEngine(t, 1, 2)
	w := randomAdapter(t, e, 32, 1)
	h := startHost(t, e, Options{Memory: 4 * valueBytes(w.Layout)})
	trainer := must(h.NewTrainer(&lora.State{Weights: w}))(t)
	step := func() *lora.State {
		must(trainer.ForwardBackward(t.Context(), someData(), likelihood))(t)
		must(trainer.OptimStep(t.Context(), adamW))(t)
		return must(trainer.State(t.Context()))(t)
	}
	first, second := step(), step()
	for from, want := range map[*lora.State]*lora.State{{Weights: w}: first, first: second} {
		must(trainer.ForwardBackward(t.Context(), someData(), likelihood))(t)
		check(t, trainer.Load(t.Context(), from))
		if err := trainer.Load(t.Context(), &lora.State{Weights: randomAdapter(t, e, 64, 1)}); err == nil || !strings.Contains(err.Error(), "rank 64") {
			t.Errorf("too large a rank gave %v", err)
		}
		if !reflect.DeepEqual(step(), want) {
			t.Errorf("step %d differs after a load", want.Steps)
		}
	}
}

func TestFullMemorySpillsTheOldestAndThenIsBusy(t *testing.T) {
	e := startEngine(t, 1, 1)
	bytes, dir := valueBytes(randomAdapter(t, e, 16, 0).Layout), t.TempDir()
	h := startHost(t, e, Options{Memory: 2 * bytes, SpillDir: dir, Spill: bytes})
	used := must(h.NewSampler(randomAdapter(t, e, 16, 0)))(t)
	idle := must(h.NewSampler(randomAdapter(t, e, 16, 1)))(t)
	must(used.Score(t.Context(), someData()))(t)
	must(h.NewSampler(randomAdapter(t, e, 16, 2)))(t)
	if idle.frozen.file == nil || !slices.Equal(must(idle.Weights(t.Context()))(t).Values, randomAdapter(t, e, 16, 1).Values) {
		t.Error("the idle sampler did not spill, or came back changed")
	}
	if left := must(os.ReadDir(dir))(t); len(left) > 0 {
		t.Errorf("a crash would leave %v", left)
	}
	if _, err := h.NewSampler(randomAdapter(t, e, 16, 3)); !errors.Is(err, ErrBusy) {
		t.Errorf("past both limits: %v", err)
	}
	if _, err := h.NewTrainer(&lora.State{Weights: randomAdapter(t, e, 16, 3)}); err == nil || errors.Is(err, ErrBusy) {
		t.Errorf("a trainer that can never fit: %v", err)
	}
	idle.Close()
	must(h.NewSampler(randomAdapter(t, e, 16, 3)))(t)
	h.Close()
	if _, err := h.NewSampler(randomAdapter(t, e, 16, 3)); !errors.Is(err, ErrClosed) {
		t.Errorf("a closed host: %v", err)
	}
	assertEmpty(t, h)
}

func TestTrainersTakeTurns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, 1, 1)
		h := startHost(t, e, Options{})
		var order []string
		var group sync.WaitGroup
		next := make(chan struct{})
		for _, name := range []string{"a", "b"} {
			trainer := must(h.NewTrainer(&lora.State{Weights: randomAdapter(t, e, 32, 1)}))(t)
			for range 3 {
				group.Go(func() {
					_, err := trainer.ForwardBackward(t.Context(), someData(), func(int, []float32, []float32) float64 {
						<-next
						order = append(order, name)
						return 0
					})
					if err != nil {
						t.Error(err)
					}
				})
				synctest.Wait()
			}
		}
		for range 6 {
			next <- struct{}{}
			synctest.Wait()
		}
		group.Wait()
		if got := strings.Join(order, ""); got != "ababab" {
			t.Errorf("the calls ran as %s", got)
		}
	})
}

func TestSamplersOfDifferentAdaptersShareBatches(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		e := startEngine(t, 1, 2)
		h := startHost(t, e, Options{})
		var order []uint64
		var group sync.WaitGroup
		next := make(chan struct{})
		for seed := range uint64(2) {
			sampler := must(h.NewSampler(randomAdapter(t, e, 16, seed)))(t)
			group.Go(func() {
				_, err := sampler.Sample(t.Context(), engine.Request{Prompt: []int32{1}, MaxTokens: 6, Until: func(int, []int32, []float32) bool {
					<-next
					order = append(order, seed)
					return false
				}})
				if err != nil {
					t.Error(err)
				}
			})
			synctest.Wait()
		}
		for range 12 {
			next <- struct{}{}
			synctest.Wait()
		}
		group.Wait()
		if !slices.Contains(order[:6], 1) {
			t.Errorf("tokens were drawn in the order %v", order)
		}
	})
}
