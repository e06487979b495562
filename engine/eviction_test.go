package engine

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"testing"

	"lockstep/kernels"
	"lockstep/lora"
)

// call is one request of a random schedule.
type call struct {
	*group
	policy    int
	want      []Completion // as sampled alone
	cancel    context.CancelFunc
	cancelled bool
}

// policies returns a trainer's snapshot, the base model and an adapter of another rank.
func policies(t *testing.T, trainer *Trainer) []*lora.Snapshot {
	other := newSnapshot(t, trainer.engine, lora.Config{Rank: 32, Seed: 2, Targets: []string{"v_proj", "up_proj"}})
	return []*lora.Snapshot{must(trainer.Snapshot(t.Context()))(t), nil, other}
}

// randomCalls returns requests that branch off earlier prompts or continue earlier completions.
func randomCalls(t *testing.T, random *rand.Rand, alone *Engine, snapshots []*lora.Snapshot) []*call {
	var calls []*call
	for range 2 + random.IntN(6) {
		prompt, policy := randomTokens(random.Uint64(), 1+lengthUpTo(random, 130)), oneOf(random, 0, 0, 0, 1, 2)
		if len(calls) > 0 {
			earlier := oneOf(random, calls...)
			prompt = slices.Concat(earlier.Prompt, oneOf(random, earlier.want...).Tokens)
			if len(prompt) > smallContext-2 || random.IntN(2) == 0 {
				prompt = relativeOf(random, prompt, smallContext-2)
			}
			prompt, policy = append(prompt, 1), oneOf(random, earlier.policy, policy)
		}
		r := Request{
			Prompt: prompt, Samples: 1 + random.IntN(10), MaxTokens: min(1+random.IntN(30), smallContext-len(prompt)),
			Temperature: oneOf[float32](random, 0, 0.1, 1, 1, 1), TopP: 1, TopK: oneOf(random, 0, 2), Seed: random.Uint64N(3),
			Stop: []int32{5}, Keep: random.IntN(2) == 0, Train: policy == 0 && random.IntN(4) > 0,
		}
		want := must(alone.Sample(t.Context(), snapshots[policy], Request{
			Prompt: r.Prompt, Samples: r.Samples, MaxTokens: r.MaxTokens, Temperature: r.Temperature, TopK: r.TopK, Seed: r.Seed, Stop: r.Stop,
		}))(t)
		calls = append(calls, &call{group: &group{Request: r, done: make(chan error, 1)}, policy: policy, want: want})
	}
	return calls
}

// schedule plays calls on the engine's goroutine, so that a seed decides what happens between which steps.
type schedule struct {
	random    *rand.Rand
	calls     []*call
	arrived   int
	evictions int
}

// maybeCancel runs at the start of each batch, so it strikes within a prefill too.
func (s *schedule) maybeCancel(int) {
	if s.arrived > 0 && s.random.IntN(60) == 0 {
		c := oneOf(s.random, s.calls[:s.arrived]...)
		c.cancel()
		c.cancelled = true
	}
}

func (s *schedule) play(e *Engine) error {
	const mostSteps = 10000 // far more than every sample takes, one after another
	for step := 0; s.arrived < len(s.calls) || e.sampler.busy(); step++ {
		if step == mostSteps {
			return errors.New("sampling has stalled")
		}
		for s.arrived < len(s.calls) && s.random.IntN(oneOf(s.random, 3, 30, 30, 30)) == 0 {
			e.sampler.add(s.calls[s.arrived].group)
			s.arrived++
		}
		running := slices.Clone(e.sampler.running)
		e.sampler.step()
		if len(e.sampler.waiting) > 0 && slices.Contains(running, e.sampler.waiting[0]) {
			s.evictions++
		}
		if err := checkPageAccounts(e.sampler); err != nil {
			return fmt.Errorf("after step %d: %w", step, err)
		}
	}
	return nil
}

// checkPageAccounts requires each page to have a reference for each holder, or else to be free, once.
func checkPageAccounts(s *sampler) error {
	held := slices.Concat([]int32{sparePage}, s.pool.sources)
	for _, b := range slices.Concat(s.running, s.waiting) {
		held = append(held, b.pages...)
	}
	for _, k := range s.kept {
		held = append(held, k.pages...)
	}
	holders, free := map[int32]int{}, map[int32]int{}
	for _, page := range held {
		holders[page]++
	}
	for _, page := range s.pool.free {
		free[page]++
	}
	for i, state := range s.pool.pages {
		if page := int32(i); state.references != holders[page] || min(holders[page], 1)+free[page] != 1 {
			return fmt.Errorf("page %d has %d holders and %d references, and is free %d times", page, holders[page], state.references, free[page])
		}
	}
	return nil
}

// assertAnswers checks every call's answer, and returns the data that were sampled for training.
func (s *schedule) assertAnswers(t *testing.T) (data []Datum) {
	for i, c := range s.calls {
		if len(c.done) == 0 {
			t.Fatalf("request %d got no answer", i)
		}
		err := <-c.done
		if c.cancelled && errors.Is(err, context.Canceled) {
			continue
		}
		if err != nil || !reflect.DeepEqual(c.completions, c.want) {
			t.Fatalf("request %d differs from the same request alone (error: %v)", i, err)
		}
		if c.Train {
			data = append(data, dataOf(c.Request, c.completions)...)
		}
	}
	return data
}

func startCramped(t *testing.T, s *schedule) *Engine {
	return startTiny(t, onEmbed{openDevice(t), s.maybeCancel}, func(p *MemoryPlan) {
		withTape(oneOf(s.random, -1, 0, 3, 3))(p)
		p.Context, p.Pages = smallContext, kernels.PagesFor(smallContext)+oneOf(s.random, 1, 1, 2, 4, 9)
		p.Sequences, p.prefillRows, p.graphs = oneOf(s.random, 3, 12, 32), 5+s.random.IntN(45), s.random.IntN(3) == 0
	})
}

func TestAnyScheduleOnFewPagesSamplesAsAlone(t *testing.T) {
	alone := startTiny(t, openDevice(t), nil)
	alonePolicies := policies(t, newTrainer(t, alone))
	var played, evictions, reused int
	forEachSeed(t, func(t *testing.T, random *rand.Rand) {
		s := &schedule{random: random, calls: randomCalls(t, random, alone, alonePolicies)}
		e := startCramped(t, s)
		trainer := newTrainer(t, e)
		snapshots := policies(t, trainer)
		for _, c := range s.calls {
			c.snapshot = snapshots[c.policy]
			c.ctx, c.cancel = context.WithCancel(t.Context())
		}
		check(t, e.do(t.Context(), func() error { return s.play(e) }))
		data := s.assertAnswers(t)
		for _, c := range s.calls {
			c.cancel()
		}
		check(t, e.do(t.Context(), func() error { e.sampler.step(); return nil }))
		assertPagesAreFree(t, e)
		if len(data) > 0 {
			reused += assertReuseChangesNoBit(t, trainer, data).Reused
		}
		played, evictions = played+1, evictions+s.evictions
	})
	t.Logf("%d evictions, %d rows reused", evictions, reused)
	if played >= 10 && (evictions < played || reused == 0) {
		t.Errorf("%d schedules had only %d evictions and %d reused rows", played, evictions, reused)
	}
}
