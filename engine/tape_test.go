package engine

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"lockstep/internal/transformer"
	"lockstep/lora"
	"lockstep/model"
)

// recordedRequests share a prefix with each other, and two of them the whole prompt.
func recordedRequests() []Request {
	prompt := randomTokens(1, 70)
	return []Request{
		{Prompt: prompt, Samples: 5, MaxTokens: 60, Temperature: 0.3, Seed: 1, Train: true},
		{Prompt: prompt, Samples: 2, MaxTokens: 9, Temperature: 1, Seed: 2, Train: true},
		{Prompt: slices.Concat(prompt[:66], randomTokens(2, 9)), Samples: 3, MaxTokens: 20, Temperature: 1, Train: true},
	}
}

// sampleStep samples all requests at once from the trainer's weights, and returns them as data.
func sampleStep(t *testing.T, trainer *Trainer, requests []Request) []Datum {
	t.Helper()
	snapshot := must(trainer.Snapshot(t.Context()))(t)
	defer snapshot.Release()
	data := make([][]Datum, len(requests))
	var calls sync.WaitGroup
	for i, r := range requests {
		calls.Go(func() {
			completions, err := trainer.engine.Sample(t.Context(), snapshot, r)
			if err != nil {
				t.Error(err)
			}
			data[i] = dataOf(r, completions)
		})
	}
	calls.Wait()
	return slices.Concat(data...)
}

// assertReuseChangesNoBit trains on data, then again without the tape, and returns the first result.
func assertReuseChangesNoBit(t *testing.T, trainer *Trainer, data []Datum) Result {
	t.Helper()
	reused, got := gradientOf(t, trainer, data, weightedSum)
	fresh, want := gradientOf(t, trainer, data, weightedSum) // the step between them made a new snapshot
	if fresh.Reused != 0 {
		t.Fatalf("%d rows were reused under another snapshot", fresh.Reused)
	}
	assertSameBits(t, "logprobs", slices.Concat(reused.Logprobs...), slices.Concat(fresh.Logprobs...))
	assertSameBits(t, "gradient", got, want)
	return reused
}

func withTape(keptLayers int) func(*MemoryPlan) { return withTapeFor(tinyConfig(), keptLayers) }

// withTapeFor plans a workspace for 20 pages and a tape with so many layers, or none at all for -1.
func withTapeFor(config model.Config, keptLayers int) func(*MemoryPlan) {
	return func(p *MemoryPlan) {
		p.StepTokens, p.Pages, p.BatchRows, p.MaxRows, p.prefillRows = 500, 20, 200, 400, 50
		p.Workspace = max(p.samplingBytes(config, p.Pages), p.passBytes(config, capacityFor(p.MaxRows), 1))
		if keptLayers >= 0 {
			p.Workspace += tapeBytes(config, transformer.Pass{DType: p.Device.DType, Rows: 500, Rank: 16, KeptLayers: keptLayers})
		}
	}
}

func TestAnUpdateReusesTheSamplersForward(t *testing.T) {
	forEachModel(t, anUpdateReusesTheSamplersForward)
}

func anUpdateReusesTheSamplersForward(t *testing.T, config model.Config) {
	for name, adjust := range map[string]func(*MemoryPlan){
		"plain":             func(*MemoryPlan) {},
		"evicted":           func(p *MemoryPlan) { p.Pages = 5 },
		"graphs or eagerly": func(p *MemoryPlan) { p.graphs = !p.graphs },
	} {
		t.Run(name, func(t *testing.T) {
			e := startModel(t, openDevice(t), config, func(p *MemoryPlan) { withTapeFor(config, 3)(p); adjust(p) })
			trainer := newTrainer(t, e)
			for range 2 {
				data := sampleStep(t, trainer, recordedRequests())
				// A reference's scores come between sampling and the update.
				must(e.Score(t.Context(), nil, data))(t)
				if result := assertReuseChangesNoBit(t, trainer, data); result.Reused != result.Rows {
					t.Errorf("reused %d of %d rows", result.Reused, result.Rows)
				}
				must(trainer.ForwardBackward(t.Context(), data, weightedSum))(t)
				must(trainer.OptimStep(t.Context(), testAdamW))(t)
			}
		})
	}
}

func TestTheTapeGivesUpLayersAndThenItself(t *testing.T) {
	forEachModel(t, theTapeGivesUpLayersAndThenItself)
}

func theTapeGivesUpLayersAndThenItself(t *testing.T, config model.Config) {
	trainer := newTrainer(t, startModel(t, openDevice(t), config, withTapeFor(config, 3)))
	e := trainer.engine
	for kept := e.config.Layers; kept >= -1; kept-- {
		data := sampleStep(t, trainer, recordedRequests())
		check(t, e.do(t.Context(), func() error {
			smaller := *e.tape
			smaller.size.KeptLayers = max(kept, 0)
			taken := smaller.start() + max(-kept, 0)
			e.tape.giveWay(taken)
			e.tape.demand.otherBytes = 0 // or the next tape would start this small
			e.device.Upload(e.workspace, slices.Repeat([]byte{0xff}, taken))
			if kept >= 0 && e.tape.size.KeptLayers != kept {
				t.Errorf("the tape keeps %d layers, want %d", e.tape.size.KeptLayers, kept)
			}
			return nil
		}))
		if result := assertReuseChangesNoBit(t, trainer, data); (result.Reused == result.Rows) != (kept >= 0) {
			t.Errorf("with %d layers, reused %d of %d rows", kept, result.Reused, result.Rows)
		}
	}
}

func TestNoWorkspaceIsTooTightForCorrectReuse(t *testing.T) {
	for kept := -1; kept <= 2; kept++ {
		trainer := newTrainer(t, startTiny(t, openDevice(t), withTape(kept)))
		for step := range 2 {
			result := assertReuseChangesNoBit(t, trainer, sampleStep(t, trainer, recordedRequests()))
			if kept >= 0 && result.Reused != result.Rows {
				t.Errorf("with room for %d layers, step %d reused %d of %d rows", kept, step, result.Reused, result.Rows)
			}
		}
	}
}

func TestLaterTurnsExtendTheTape(t *testing.T) {
	trainer := newTrainer(t, startTiny(t, openDevice(t), withTape(3)))
	first := Request{Prompt: randomTokens(1, 50), Samples: 3, MaxTokens: 20, Temperature: 1, Train: true}
	data := sampleStep(t, trainer, []Request{first})
	for turn := range uint64(2) {
		requests := make([]Request, len(data))
		for i, d := range data {
			// The first goes straight on from its last token, which no batch has read yet.
			prompt := slices.Concat(d.Tokens, randomTokens(turn, 7*i))
			requests[i] = Request{Prompt: prompt, MaxTokens: 15, Temperature: 1, Seed: turn, Train: true}
		}
		longer := sampleStep(t, trainer, requests)
		for i, d := range data {
			copy(longer[i].Mask, d.Mask)
		}
		data = longer
	}
	if result := assertReuseChangesNoBit(t, trainer, data); result.Reused != result.Rows {
		t.Errorf("reused %d of %d rows", result.Reused, result.Rows)
	}
}

// countdown is a context that is cancelled once it has been asked so many times.
type countdown struct {
	context.Context
	left int
}

func (c *countdown) Err() error {
	if c.left--; c.left < 0 {
		return context.Canceled
	}
	return nil
}

func TestACancelledRequestLeavesOnlyComputedRowsOnTheTape(t *testing.T) {
	// From before the prefill, through its chunks, to the middle of decoding.
	for _, checks := range []int{1, 2, 3, 4, 5, 30} {
		trainer := newTrainer(t, startTiny(t, openDevice(t), withTape(3)))
		snapshot := must(trainer.Snapshot(t.Context()))(t)
		_, err := trainer.engine.Sample(&countdown{t.Context(), checks}, snapshot, recordedRequests()[0])
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("after %d checks: got %v, want a cancellation", checks, err)
		}
		data := sampleStep(t, trainer, recordedRequests())
		if result := assertReuseChangesNoBit(t, trainer, data); result.Reused != result.Rows {
			t.Errorf("after %d checks: reused %d of %d rows", checks, result.Reused, result.Rows)
		}
	}
}

func TestWhatIsNotOnTheTapeIsComputed(t *testing.T) {
	for name, c := range map[string]struct {
		requests func([]Request)
		data     func([]Datum)
	}{
		"not recorded": {requests: func(r []Request) { r[0].Train = false }},
		"too long":     {requests: func(r []Request) { r[0].MaxTokens, r[0].Temperature = 120, 1 }},
		"edited":       {data: func(d []Datum) { d[0].Tokens[80] = (d[0].Tokens[80] + 1) % 97 }},
		"fresh":        {data: func(d []Datum) { d[0].Fresh = true }},
	} {
		t.Run(name, func(t *testing.T) {
			trainer := newTrainer(t, startTiny(t, openDevice(t), withTape(3)))
			requests := recordedRequests()
			if c.requests != nil {
				c.requests(requests)
			}
			data := sampleStep(t, trainer, requests)
			if c.data != nil {
				c.data(data)
			}
			if result := assertReuseChangesNoBit(t, trainer, data); result.Reused == result.Rows {
				t.Errorf("all %d rows were reused", result.Rows)
			}
		})
	}
}

func TestScoringNeverReuses(t *testing.T) {
	trainer := newTrainer(t, startTiny(t, openDevice(t), withTape(3)))
	data := sampleStep(t, trainer, recordedRequests())
	if result := must(trainer.ForwardBackward(t.Context(), data, nil))(t); result.Reused != 0 {
		t.Errorf("a check on the sampler reused %d of its rows", result.Reused)
	}
}

func TestOtherAdaptersInTheBatchDoNotSpoilTheTape(t *testing.T) {
	for _, rank := range []int{16, 32} {
		e := startTiny(t, openDevice(t), withTape(3))
		trainer := newTrainer(t, e)
		own, other := must(trainer.Snapshot(t.Context()))(t), newSnapshot(t, e, lora.Config{Rank: rank, Seed: 5})
		r := recordedRequests()[0]
		r.TopP, r.MaxTokens = 1, 30
		groups := []*group{{Request: r, snapshot: own}, {Request: r, snapshot: other}}
		check(t, e.do(t.Context(), func() error {
			for _, g := range groups {
				g.ctx, g.done = t.Context(), make(chan error, 1)
				e.sampler.add(g)
			}
			return nil
		}))
		check(t, <-groups[0].done)
		result := assertReuseChangesNoBit(t, trainer, dataOf(r, groups[0].completions))
		if (result.Reused == result.Rows) != (rank == 16) {
			t.Errorf("beside rank %d, reused %d of %d rows", rank, result.Reused, result.Rows)
		}
	}
}
