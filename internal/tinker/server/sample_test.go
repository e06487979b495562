package server

import (
	"math"
	"net/http"
	"slices"
	"strings"
	"testing"

	"lockstep/engine"
	"lockstep/internal/tinker/wire"
)

func TestTrainingHasTheSamplersBitsAndReusesItsPass(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	l.protobuf = true
	l.train()
	for _, named := range []bool{false, true} {
		sampler := l.ephemeral("")
		if named {
			sampler = l.newSampler(l.save("save_weights_for_sampler", wire.SaveRequest{Name: "now"}).Path)
		}
		request := sampleOf(sampler, 6)
		sequence := l.draw(request).Sequences[0]
		result := l.run(l.backward(textDatum(slices.Concat(request.Prompt, sequence.Tokens)...)))
		same(t, result.Logprobs[0].Floats[3:], []float32(sequence.Logprobs))
		same(t, result.Metrics[wire.MetricReused], float64(3+len(sequence.Tokens)))
		l.gradNorm()
	}
}

func TestLaterRequestsShareAPrompt(t *testing.T) {
	u := newRig(t, Limits{}).newUser("a")
	request := sampleOf(u.newSampler(""), 1)
	request.Prompt = slices.Repeat(request.Prompt, 25)
	same(t, u.draw(request).CachedTokens, 0)
	if cached := u.draw(request).CachedTokens; cached < 64 {
		t.Errorf("only %d tokens were cached", cached)
	}
}

func TestSeeds(t *testing.T) {
	u := newRig(t, Limits{}).newUser("a")
	request := sampleOf(u.newSampler(""), 12)
	request.Params.Seed, request.Params.Stop, request.SeqID = new(wire.Seed(42)), new(wire.Stop), new(int64(0))
	first := u.draw(request).Sequences[0].Tokens
	same(t, u.draw(request).Sequences[0].Tokens, first)
	same(t, u.Stats().SampledTokens, 12)
	if *request.SeqID = 1; slices.Equal(u.draw(request).Sequences[0].Tokens, first) {
		t.Error("a constant seed made two requests equal")
	}

	local, err := u.engine.Sample(t.Context(), nil, engine.Request{Prompt: request.Prompt, Samples: 3, MaxTokens: 12, Temperature: 1, Seed: 42})
	noError(t, err)
	request.SeqID, request.Params.StrictSeed, request.Params.FirstSample = nil, true, 2
	same(t, u.draw(request).Sequences[0].Tokens, local[2].Tokens)
}

func TestStops(t *testing.T) {
	u := newRig(t, Limits{}).newUser("a")
	request := wire.SampleRequest{SamplerSource: wire.SamplerSource{BaseModel: tinyName}, Prompt: wire.ModelInput{5, 6}}
	request.Params = wire.SamplingParams{MaxTokens: new(40), StrictSeed: true, Stop: new(wire.Stop)}
	drawn := func(stop *wire.Stop) wire.Sequence {
		request.Params.Stop = stop
		return u.draw(request).Sequences[0]
	}
	all := drawn(new(wire.Stop))
	same(t, all.StopReason, wire.Truncated)
	upTo := func(i int) wire.Sequence {
		end := slices.Index(all.Tokens, all.Tokens[i]) + 1
		return wire.Sequence{StopReason: wire.Stopped, Tokens: all.Tokens[:end], Logprobs: all.Logprobs[:end]}
	}
	same(t, drawn(&wire.Stop{Tokens: all.Tokens[5:6]}), upTo(5))

	decode := u.options.Tokenizer.Decode
	stop := strings.ToValidUTF8(decode(all.Tokens[10:20]), "")
	got := drawn(&wire.Stop{Strings: []string{stop}}).Tokens
	if !strings.Contains(decode(got), stop) || strings.Contains(decode(got[:len(got)-1]), stop) {
		t.Errorf("%q does not end as soon as it has %q", decode(got), stop)
	}

	u.options.StopTokens = all.Tokens[3:4]
	same(t, drawn(nil), upTo(3))
	same(t, drawn(&wire.Stop{Strings: []string{"never sampled"}}), upTo(3))
	same(t, drawn(new(wire.Stop)), all)
	request.Params.StrictSeed, request.Params.Temperature = false, new(0.0)
	u.options.StopTokens = drawn(new(wire.Stop)).Tokens[:1]
	same(t, drawn(&wire.Stop{Tokens: []int32{0}}).Tokens, u.options.StopTokens)
}

func TestScoresBesideASample(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	l.protobuf = true
	l.train()
	want := l.probe()
	request := sampleOf(l.ephemeral(""), 3)
	request.Params.Temperature = new(0.0)
	request.PromptLogprobs, request.PromptTopK, request.PromptLastN, request.SampleTopK, request.PromptDraws = true, 3, 2, 2, 2
	request.PromptTargets = &wire.Tensor{Ints: []int64{6, wire.NoTarget, 8}, Shape: []int64{3, 5}, RowStarts: []int64{0, 2, 2, 3}, Columns: []int64{0, 1, 4}}
	result := l.draw(request)

	same(t, math.IsNaN(float64(result.PromptLogprobs[0])) && math.IsNaN(float64(result.PromptLogprobs[1])), true)
	same(t, []float32(result.PromptLogprobs[2:]), want[1:])
	same(t, result.TargetLogprobs.Floats, []float32{want[0], 0, want[2]})
	same(t, result.TargetLogprobs.RowStarts, request.PromptTargets.RowStarts)
	same(t, result.PromptTop[:2], wire.Top{nil, nil})
	same(t, result.DrawnTokens.Shape, []int64{3, 2})
	for position := 2; position < 4; position++ {
		same(t, len(result.PromptTop[position]), 3)
		cell := 2 * (position - 1)
		same(t, result.PromptTop[position][0], wire.Alternative{Token: int32(result.DrawnTokens.Ints[cell]), Logprob: result.DrawnLogprobs.Floats[cell]})
	}
	greedy := result.Sequences[0]
	for i, token := range greedy.Tokens {
		same(t, greedy.Top[i][0], wire.Alternative{Token: token, Logprob: greedy.Logprobs[i]})
	}

	request.Prompt, request.PromptLastN, request.PromptTargets = request.Prompt[:1], 0, nil
	result = l.draw(request)
	same(t, []int{len(result.PromptLogprobs), len(result.PromptTop)}, []int{1, 1})
}

func TestFaultySamplesAreRefusedForGood(t *testing.T) {
	u := newRig(t, Limits{}).newUser("a")
	sampler := u.newSampler("")
	for reason, spoil := range map[string]func(*wire.SampleRequest){
		"prompt is empty": func(r *wire.SampleRequest) { r.Prompt = nil },
		"leaves no room":  func(r *wire.SampleRequest) { r.Prompt = make([]int32, tinyContext) },
		"vocabulary":      func(r *wire.SampleRequest) { r.Prompt[0] = -1 },
		"num_samples":     func(r *wire.SampleRequest) { r.Samples = new(maxSamples + 1) },
		"max_tokens":      func(r *wire.SampleRequest) { r.Params.MaxTokens = new(0) },
		"temperature":     func(r *wire.SampleRequest) { r.Params.Temperature = new(1e300) },
		"top_p":           func(r *wire.SampleRequest) { r.Params.TopP = new(1.5) },
		"stop has":        func(r *wire.SampleRequest) { r.Params.Stop = &wire.Stop{Tokens: make([]int32, maxStops+1)} },
		"must be from 0":  func(r *wire.SampleRequest) { r.PromptTopK = math.MaxInt },
		"last_n":          func(r *wire.SampleRequest) { r.PromptLastN = 4 },
		"a row for each":  func(r *wire.SampleRequest) { r.PromptTargets = &wire.Tensor{Ints: []int64{1}, Shape: []int64{1, 1}} },
		"could hold":      func(r *wire.SampleRequest) { r.Samples, r.SampleTopK = new(maxSamples), 256 },
		"the base model":  func(r *wire.SampleRequest) { r.SamplerID, r.BaseModel = "", "other" },
	} {
		request := sampleOf(sampler, 100)
		spoil(&request)
		u.isRefused("asample", request, http.StatusBadRequest, reason)
	}
	u.isRefused("asample", `{"prompt":{"chunks":[{"type":"image"}]}}`, http.StatusBadRequest, "text tokens only")
	u.isRefused("retrieve_futures", `{}`, http.StatusNotFound, "no route")
	same(t, u.Stats().QueuedBytes, 0)
}

func TestTooManySamplesWaitAndCanBeCancelled(t *testing.T) {
	u := newRig(t, Limits{Samples: 4}).newUser("a")
	request := sampleOf(u.newSampler(""), 2)
	request.Samples = new(3)
	resume := u.stall()
	first := u.start("asample", request)
	same(t, len(slices.Compact(first.SequenceIDs)), 3)
	u.isRefused("asample", request, http.StatusTooManyRequests, "its limit is 4")
	u.ask("cancel_future", poll(first), nil)
	mentions(t, u.outcome(first, nil), "cancelled")
	second := u.start("asample", request)
	resume()
	var result wire.SampleResult
	u.await(second, &result)
	same(t, len(result.Sequences), 3)
}

func TestCachedTokensShowNothingOfAnotherKeysPrompts(t *testing.T) {
	r := newRig(t, Limits{})
	l, stranger := r.newUser("a").newLearner(), r.newUser("b")
	published := l.save("save_weights_for_sampler", wire.SaveRequest{Name: "public"}).Path
	noError(t, r.options.Store.Publish("a", r.options.Store.Checkpoints("a")[0].Path, true))
	for _, path := range []string{"", published} {
		secret := sampleOf(l.newSampler(path), 1)
		l.draw(secret)
		same(t, l.draw(secret).CachedTokens, 3)
		same(t, stranger.draw(sampleOf(stranger.newSampler(path), 1)).CachedTokens, 0)
	}
	l.train()
	private := sampleOf(l.ephemeral(""), 1)
	l.draw(private)
	same(t, l.draw(private).CachedTokens, 3)
}

func TestASampleThatCanNeverFitIsNotToldToWait(t *testing.T) {
	u := newRig(t, Limits{QueueBytes: 1 << 20}).newUser("a")
	request := sampleOf(u.newSampler(""), 100)
	u.start("asample", request) // and never fetched
	request.Samples = new(maxSamples)
	u.isRefused("asample", request, http.StatusBadRequest, "lower max_tokens")
}
