package engine

import (
	"context"
	"errors"
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/kernels"
	"lockstep/lora"
)

// fixedLogits is a device whose head always gives the same first logits, and next to no chance to the rest.
type fixedLogits struct {
	kernels.Backend
	logits []float32
}

func (d fixedLogits) Linear(dst, u, x kernels.Tensor, l kernels.Linear, p kernels.Plan) {
	if p != nil {
		d.Backend.Linear(dst, u, x, l, p)
		return
	}
	row := slices.Repeat([]float32{-1e4}, dst.Cols)
	copy(row, d.logits)
	for i := range dst.Rows {
		d.Upload(dst.SliceRows(i, 1).Buffer(), kernels.Bytes(row))
	}
}

func startWithLogits(t *testing.T, logits ...float32) *Engine {
	// A graph cannot record the uploads.
	return startTiny(t, fixedLogits{openDevice(t), logits}, func(p *MemoryPlan) { p.graphs = false })
}

func logOf(x float64) float32 { return float32(math.Log(x)) }

func TestLogprobsFollowTemperatureButNotTopP(t *testing.T) {
	quarters := []float32{logOf(0.5), logOf(0.3), logOf(0.15), logOf(0.05)}
	for name, c := range map[string]struct {
		logits  []float32
		request Request
		logprob float64   // of token 0
		shares  []float64 // of the draws
	}{
		"temperature": {[]float32{2, 1, 0}, Request{Temperature: 0.5}, -0.142932, []float64{0.8668, 0.1173, 0.0159}},
		"greedy":      {[]float32{2, 1, 0}, Request{}, -0.407606, []float64{1, 0, 0}},
		"top-p":       {quarters, Request{Temperature: 1, TopP: 0.75}, -0.693147, []float64{0.625, 0.375, 0, 0}},
		"top-k":       {quarters, Request{Temperature: 1, TopK: 3}, -0.693147, []float64{0.5263, 0.3158, 0.1579, 0}},
	} {
		t.Run(name, func(t *testing.T) {
			e := startWithLogits(t, c.logits...)
			r := c.request
			r.Prompt, r.Samples, r.MaxTokens = []int32{1}, 4000, 1
			completions := must(e.Sample(t.Context(), nil, r))(t)
			scored := must(e.Score(t.Context(), nil, dataOf(r, completions)))(t)
			counts := make([]float64, len(c.shares))
			for i, completion := range completions {
				counts[completion.Tokens[0]]++
				assertSameBits(t, "scored logprob", scored[i], completion.Logprobs)
				if got := float64(completion.Logprobs[0]); completion.Tokens[0] == 0 && math.Abs(got-c.logprob) > 2e-6 {
					t.Fatalf("token 0 has logprob %v, want %v", got, c.logprob)
				}
			}
			for token, share := range c.shares {
				n := float64(r.Samples)
				if deviation := math.Sqrt(n * share * (1 - share)); math.Abs(counts[token]-n*share) > 4*deviation {
					t.Errorf("token %d was drawn %v times, want about %.0f", token, counts[token], n*share)
				}
			}
		})
	}
}

func TestCompletionsEndAtAStopTokenOrTheLimit(t *testing.T) {
	e := startWithLogits(t, 0, 0, 0)
	r := Request{Prompt: []int32{2, 2}, Samples: 30, MaxTokens: 3, Temperature: 1, Stop: []int32{2}}
	truncated := 0
	for _, c := range must(e.Sample(t.Context(), nil, r))(t) {
		stop := slices.Index(c.Tokens, 2)
		if c.Truncated && (stop >= 0 || len(c.Tokens) != 3) || !c.Truncated && stop != len(c.Tokens)-1 {
			t.Errorf("completion %v has Truncated = %v", c.Tokens, c.Truncated)
		}
		if c.Truncated {
			truncated++
		}
	}
	if truncated == 0 || truncated == r.Samples {
		t.Errorf("%d of %d completions were truncated, want some of each kind", truncated, r.Samples)
	}
}

func TestSeedsChooseTheSamples(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	sample := func(seed uint64, samples int) []Completion {
		r := Request{Prompt: []int32{1}, Samples: samples, MaxTokens: 12, Temperature: 1, Seed: seed}
		return must(e.Sample(t.Context(), nil, r))(t)
	}
	first := sample(1, 3)
	if !reflect.DeepEqual(sample(1, 2), first[:2]) {
		t.Error("a sample changed with the number of its siblings")
	}
	if reflect.DeepEqual(first[0], first[1]) || reflect.DeepEqual(sample(2, 1)[0], first[1]) {
		t.Error("different samples or seeds drew the same tokens")
	}
}

func TestAGroupComputesEachDistinctPrefixOnce(t *testing.T) {
	rows := 0
	e := startTiny(t, onEmbed{openDevice(t), func(n int) { rows += n }}, func(p *MemoryPlan) { p.graphs = false })
	r := Request{Prompt: randomTokens(1, 100), Samples: 16, MaxTokens: 6, Temperature: 1, TopK: 2}
	data := dataOf(r, must(e.Sample(t.Context(), nil, r))(t))
	sampled := rows
	trained := must(newTrainer(t, e).ForwardBackward(t.Context(), data, weightedSum))(t).Rows
	if most := 100 + 2 + 4 + 8 + 16 + 16; sampled != trained || sampled > most {
		t.Errorf("sampling computed %d rows and training %d, want the same, and at most %d", sampled, trained, most)
	}
}

func TestBadRequestsAreErrors(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	for want, r := range map[string]Request{
		"prompt is empty":        {},
		"context of 1024":        {Prompt: make([]int32, 1024)},
		"token 97 at position 1": {Prompt: []int32{0, 97}},
		"temperature is NaN":     {Prompt: []int32{0}, Temperature: float32(math.NaN())},
		"top-p is 1.5":           {Prompt: []int32{0}, TopP: 1.5},
		"65537 samples":          {Prompt: []int32{0}, Samples: 1<<16 + 1},
		"cannot be negative":     {Prompt: []int32{0}, Samples: -1},
	} {
		_, err := e.Sample(t.Context(), nil, r)
		assertErrorHas(t, err, want)
	}
	for want, d := range map[string]Datum{
		"1025 tokens":         {Tokens: make([]int32, 1025)},
		"1 mask values":       {Tokens: []int32{1, 2}, Mask: []bool{false}},
		"nothing predicts it": {Tokens: []int32{1, 2}, Mask: []bool{true, true}},
		"token -1":            {Tokens: []int32{1, -1}},
	} {
		_, err := e.Score(t.Context(), nil, []Datum{d})
		assertErrorHas(t, err, want)
	}

	released := newSnapshot(t, e, lora.Config{Rank: 4})
	released.Release()
	_, err := e.Sample(t.Context(), released, Request{Prompt: []int32{0}})
	assertErrorHas(t, err, "released")
}

func assertErrorHas(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func TestNonFiniteWeightsFailOnlyTheirRequest(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	r := Request{Prompt: randomTokens(1, 40), Samples: 3, MaxTokens: 5, Temperature: 1}
	want := must(e.Sample(t.Context(), nil, r))(t)

	broken := randomAdapter(t, e, lora.Config{Rank: 16})
	broken.Values[0] = float32(math.NaN())
	_, err := e.Sample(t.Context(), must(e.NewSnapshot(t.Context(), broken))(t), Request{Prompt: randomTokens(2, 200), Samples: 3, Temperature: 1})
	if !errors.Is(err, errNotFinite) {
		t.Errorf("got error %v, want %v", err, errNotFinite)
	}
	if got := must(e.Sample(t.Context(), nil, r))(t); !reflect.DeepEqual(got, want) {
		t.Error("what the broken request left in the pages changed a later one")
	}
}

// onEmbed is a device that calls a function at the start of each batch.
type onEmbed struct {
	kernels.Backend
	call func(rows int)
}

func (d onEmbed) Embed(dst kernels.Tensor, table kernels.Matrix, p kernels.Plan) {
	d.call(dst.Rows)
	d.Backend.Embed(dst, table, p)
}

func TestCancellingStopsAPrefillAndFreesWhatItHeld(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	batches := 0
	e := startTiny(t, onEmbed{openDevice(t), func(int) { batches++; cancel() }}, func(p *MemoryPlan) { p.prefillRows = 10 })
	snapshot := newSnapshot(t, e, lora.Config{Rank: 4})
	_, err := e.Sample(ctx, snapshot, Request{Prompt: randomTokens(1, 99), Samples: 50, Temperature: 1})
	if !errors.Is(err, context.Canceled) || batches != 1 {
		t.Fatalf("got error %v after %d batches, want the cancellation after the first", err, batches)
	}
	snapshot.Release()
	if e.adapters.Retain(snapshot) {
		t.Error("the cancelled call still holds its snapshot")
	}
	must(e.Sample(t.Context(), nil, Request{Prompt: []int32{1}, MaxTokens: 2}))(t)
	assertPagesAreFree(t, e)

	e.Close()
	if _, err := e.Sample(t.Context(), nil, Request{Prompt: []int32{1}}); !errors.Is(err, ErrClosed) {
		t.Errorf("got error %v after Close, want %v", err, ErrClosed)
	}
}

func TestSeveralRequestsCanDrawWhatOneWould(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	r := Request{Prompt: randomTokens(1, 20), Samples: 3, MaxTokens: 8, Temperature: 1, Seed: 7}
	for i, want := range must(e.Sample(t.Context(), nil, r))(t) {
		r.Samples, r.FirstSample = 1, i
		assertSameBits(t, "a sample drawn alone", must(e.Sample(t.Context(), nil, r))(t)[0].Logprobs, want.Logprobs)
	}
}
