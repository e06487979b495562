package server

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"

	"lockstep/engine"
	"lockstep/internal/stops"
	"lockstep/internal/tinker/wire"
)

// sampling is a checked asample request.
type sampling struct {
	asked   wire.SampleRequest
	request engine.Request
	cells   int // the most logprobs that its result can hold beside the samples' own
}

func (s *Server) sample(r request, body wire.SampleRequest) (any, error) {
	job, err := s.newSampling(body)
	if err != nil {
		return nil, err
	}
	p := new(sampler)
	if body.SamplerID == "" {
		if p.checkpoint, err = s.findSource(r.owner, body.SamplerSource); err != nil {
			return nil, err
		}
	}
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if body.SamplerID != "" {
		p, err = s.sampler(r.owner, body.SamplerID)
	} else {
		err = s.adopt(r.owner, p)
	}
	if err != nil {
		return nil, err
	}
	f := &future{id: unorderedID(p.id, body.SeqID), samples: job.request.Samples, bytes: len(r.body) + job.bytes()}
	job.request.Seed = seedOf(body.Params, f.id)
	err = s.launch(p, f, func(ctx context.Context, w *weights) (any, error) { return s.runSampling(ctx, w, job) })
	return wire.Future{RequestID: f.id, SequenceIDs: sequenceIDs(f)}, err
}

// adopt gives a sampler that serves one request a session to keep the future in. The caller holds the mutex.
func (s *Server) adopt(owner string, p *sampler) (err error) {
	if p.session, err = s.implicitSession(owner); err == nil {
		p.id, p.running = samplerID(p.session, rand.Int64()), map[*future]struct{}{}
	}
	return err
}

// unorderedID names a request whose number, if it has one, only identifies its retries.
func unorderedID(prefix string, number *int64) string {
	if number == nil {
		return fmt.Sprintf("%s:x%x", prefix, rand.Uint64())
	}
	return callID(prefix, *number)
}

func sequenceIDs(f *future) []string {
	ids := make([]string, f.samples)
	for i := range ids {
		ids[i] = callID(f.id, int64(i))
	}
	return ids
}

// seedOf mixes the request's id in. Some clients send one seed with every request, and a group of equal
// samples teaches nothing.
func seedOf(params wire.SamplingParams, requestID string) uint64 {
	var seed uint64
	if params.Seed != nil {
		seed = uint64(*params.Seed)
	}
	if params.StrictSeed {
		return seed
	}
	digest := sha256.Sum256(fmt.Appendf(nil, "%d %s", seed, requestID))
	return binary.LittleEndian.Uint64(digest[:])
}

func (s *Server) newSampling(body wire.SampleRequest) (*sampling, error) {
	params, contextSize := body.Params, s.engine.Memory().Context
	job := &sampling{asked: body, request: engine.Request{
		Prompt:      body.Prompt,
		Samples:     valueOr(body.Samples, 1),
		MaxTokens:   min(valueOr(params.MaxTokens, contextSize), contextSize-len(body.Prompt)),
		Temperature: float32(valueOr(params.Temperature, 1)),
		TopP:        float32(valueOr(params.TopP, 1)),
		TopK:        max(params.TopK, 0),
		FirstSample: params.FirstSample,
		Cache:       true,
	}}
	if err := s.checkDrawing(job.request); err != nil {
		return nil, err
	}
	if job.request.TopP == 0 { // the engine's zero keeps all tokens, and the API's only the likeliest
		job.request.TopK = 1
	}
	if err := s.setStops(&job.request, params); err != nil {
		return nil, err
	}
	return job, s.checkScoring(job)
}

func valueOr[T any](value *T, fallback T) T {
	if value == nil {
		return fallback
	}
	return *value
}

func (s *Server) checkDrawing(r engine.Request) error {
	contextSize := s.engine.Memory().Context
	switch {
	case len(r.Prompt) == 0:
		return invalid("the prompt is empty: it needs at least one token")
	case len(r.Prompt) >= contextSize:
		return invalid("a prompt of %d tokens leaves no room in the server's context of %d: shorten it, or raise --context", len(r.Prompt), contextSize)
	case r.Samples < 1 || r.Samples > maxSamples:
		return invalid("num_samples is %d: it must be from 1 to %d", r.Samples, maxSamples)
	case r.MaxTokens < 1:
		return invalid("max_tokens is %d: it must be at least 1", r.MaxTokens)
	case r.TopP < 0 || r.TopP > 1:
		return invalid("top_p is %v: it must be from 0 to 1", r.TopP)
	case r.FirstSample < 0 || r.FirstSample > math.MaxInt32:
		return invalid("first_sample is %d: it must be from 0 to %d", r.FirstSample, math.MaxInt32)
	}
	if err := checkTemperature(r.Temperature); err != nil {
		return err
	}
	return s.checkTokens("the prompt", r.Prompt)
}

func checkTemperature(t float32) error {
	if t != 0 && !(t >= 1e-6 && t <= math.MaxFloat32) {
		return invalid("the temperature is %v: it must be 0 (greedy), or finite and at least 1e-6", t)
	}
	return nil
}

func (s *Server) checkTokens(what string, tokens []int32) error {
	vocab := s.engine.Config().Vocab
	if i := slices.IndexFunc(tokens, func(token int32) bool { return token < 0 || int(token) >= vocab }); i >= 0 {
		return errOutsideVocabulary(what, int64(tokens[i]), i, vocab)
	}
	return nil
}

func errOutsideVocabulary(what string, token int64, position, vocab int) error {
	return invalid("%s has token %d at position %d, outside the model's vocabulary of %d: check the tokenizer", what, token, position, vocab)
}

func (s *Server) setStops(r *engine.Request, params wire.SamplingParams) error {
	stop := params.Stop
	switch {
	case stop == nil:
		r.Stop = s.options.StopTokens
	case len(stop.Strings)+len(stop.Tokens) > maxStops:
		return invalid("stop has %d entries, but the limit is %d", len(stop.Strings)+len(stop.Tokens), maxStops)
	case len(stop.Strings) > 0:
		r.Stop = s.options.StopTokens
		return s.setStopStrings(r, stop.Strings)
	case len(stop.Tokens) == 0 || params.StrictSeed:
		r.Stop = stop.Tokens
	default:
		r.Stop = slices.Concat(stop.Tokens, s.options.StopTokens)
	}
	return nil
}

func (s *Server) setStopStrings(r *engine.Request, texts []string) error {
	if s.options.Tokenizer == nil {
		return invalid("this server's model has no tokenizer, so stop must be a list of tokens")
	}
	if slices.ContainsFunc(texts, func(stop string) bool { return len(stop) > maxStopBytes }) {
		return invalid("a stop string is longer than the limit of %d bytes", maxStopBytes)
	}
	stopped := stops.Matcher(s.options.Tokenizer, texts)
	r.Until = func(_ int, tokens []int32, _ []float32) bool { return stopped(tokens) }
	return nil
}

// bytes is the most that the request and its result can take.
func (job *sampling) bytes() int {
	r := job.request
	return 4*len(r.Prompt) + 8*r.Samples*r.MaxTokens + 16*job.cells
}

func (s *Server) runSampling(ctx context.Context, w *weights, job *sampling) (any, error) {
	r := job.request
	onlyScores := job.cells > 0 && r.MaxTokens == 1 // the SDK's way to ask for logprobs alone
	s.locked(func() { r.Train = w.current() && valueOr(job.asked.Params.Train, !onlyScores) })
	completions, err := w.Sample(ctx, r)
	if err != nil {
		return nil, err
	}
	result := &wire.SampleResult{CachedTokens: completions[0].Cached}
	sampled := 0
	for _, c := range completions {
		sequence := wire.Sequence{StopReason: wire.Stopped, Tokens: c.Tokens, Logprobs: c.Logprobs}
		if c.Truncated {
			sequence.StopReason = wire.Truncated
		}
		result.Sequences = append(result.Sequences, sequence)
		sampled += len(c.Tokens)
	}
	s.locked(func() {
		s.stats.PromptTokens += len(r.Prompt)
		s.stats.CachedTokens += result.CachedTokens
		s.stats.SampledTokens += sampled
	})
	return result, job.addScores(ctx, w.Sampler, result)
}
