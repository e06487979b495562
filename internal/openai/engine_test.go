package openai

import (
	"math"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep"
	"lockstep/engine"
	"lockstep/internal/fixture"
	"lockstep/internal/host"
	"lockstep/lora"
)

// serveFixture serves a tiny model as "m", and with its adapter as "adapted".
func serveFixture(t *testing.T) (*Handler, fixture.Fixture) {
	f := fixture.LoadWithTokenizer(t, "qwen3")
	limits := engine.Limits{Context: 256, Sequences: 16, Memory: 1 << 30}
	m, err := lockstep.Open(t.Context(), f.Model, lockstep.Options{Device: "cpu", Threads: 1, Limits: limits})
	check(t, err)
	t.Cleanup(func() { check(t, m.Close()) })
	adapters := host.New(m.Engine, host.Options{})
	t.Cleanup(adapters.Close)
	weights, err := lora.Read(f.Adapter, m.Engine.Sites())
	check(t, err)
	samplers := map[string]Sampler{}
	for name, w := range map[string]*lora.Weights{"m": nil, "adapted": weights} {
		samplers[name], err = adapters.NewSampler(w)
		check(t, err)
	}
	format, err := m.Chat()
	check(t, err)
	return newHandler(t, Options{Format: format, Context: limits.Context, Vocab: m.Engine.Config().Vocab}, samplers), f
}

func TestEchoedLogprobsAreThoseOfTransformers(t *testing.T) {
	h, f := serveFixture(t)
	for model, want := range map[string][]float64{"m": f.Short.Base, "adapted": f.Short.Adapted} {
		reply := ask(t, h, textPath, object{"model": model, "prompt": f.Short.Tokens, "echo": true, "logprobs": 2, "max_tokens": 0})
		got := reply.Choices[0].Logprobs
		same(t, "values", len(got.Values), len(f.Short.Tokens))
		if got.Values[0] != nil || got.Top[0] != nil {
			t.Error("the first token has a logprob")
		}
		for i, value := range got.Values[1:] {
			if !(math.Abs(*value-want[i]) < 1e-4) {
				t.Errorf("%s: token %d has %v, want %v", model, i+1, *value, want[i])
			}
		}
	}
}

func TestAlternativesHaveTheSampledBits(t *testing.T) {
	h, _ := serveFixture(t)
	params := object{"model": "adapted", "temperature": 0.7, "top_k": 3, "seed": 1, "n": 2, "max_tokens": 8, "logprobs": true, "top_logprobs": 3}
	for _, choice := range ask(t, h, chatPath, params).Choices {
		same(t, "entries", len(choice.Logprobs.Content), 8)
		for _, entry := range choice.Logprobs.Content {
			top := entry.Top
			entry.Top = nil
			if len(top) != 3 || top[0].Logprob < top[1].Logprob || top[1].Logprob < top[2].Logprob ||
				!slices.ContainsFunc(top, func(other gotLogprob) bool { return reflect.DeepEqual(entry, other) }) {
				t.Errorf("%+v is not among the ordered %+v", entry, top)
			}
		}
	}
}

func TestSeeds(t *testing.T) {
	h, _ := serveFixture(t)
	sample := func(prompt, seed any) []gotChoice {
		return askWhole(t, h, textPath, object{"prompt": prompt, "seed": seed, "n": 2, "logprobs": 0, "temperature": 2}).Choices
	}
	first := sample("Hi", -5)
	same(t, "the same seed beside another prompt", sample([]string{"Hi", "Ho"}, -5)[:2], first)
	for what, pair := range map[string][2]gotChoice{
		"two choices": {first[0], first[1]},
		"two seeds":   {first[0], sample("Hi", 0)[0]},
		"no seed":     {sample("Hi", nil)[0], sample("Hi", nil)[0]},
	} {
		if reflect.DeepEqual(pair[0].Logprobs, pair[1].Logprobs) {
			t.Errorf("%s gave the same tokens", what)
		}
	}
}

func TestAStopStringEndsTheEnginesWork(t *testing.T) {
	h, _ := serveFixture(t)
	params := object{"seed": 3, "max_tokens": 60}
	full := ask(t, h, textPath, params)
	characters := []rune(full.Choices[0].Text)
	stop := string(characters[5:8])
	cut := ask(t, h, textPath, with(params, object{"stop": stop}))
	want, _, _ := strings.Cut(full.Choices[0].Text, stop)
	same(t, "text and finish", [2]string{cut.Choices[0].Text, cut.Choices[0].Finish}, [2]string{want, "stop"})
	if cut.Usage.Completion >= full.Usage.Completion {
		t.Errorf("%d tokens were drawn with the stop, and %d without", cut.Usage.Completion, full.Usage.Completion)
	}
}

func TestTheContextEndsAChoiceAndAPromptIsCached(t *testing.T) {
	h, _ := serveFixture(t)
	params := object{"prompt": make([]int, 250), "temperature": 0}
	first, second := askWhole(t, h, textPath, params), askWhole(t, h, textPath, params)
	same(t, "finish", first.Choices[0].Finish, "length")
	same(t, "total_tokens", first.Usage.Total, 256)
	same(t, "cached_tokens", [2]int{first.Usage.Details.Cached, second.Usage.Details.Cached}, [2]int{0, 249})
	same(t, "choices", second.Choices, first.Choices)
}
