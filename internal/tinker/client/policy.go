package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/tinker/wire"
)

// sampleTries bounds how often a sample whose result has expired is asked for.
const sampleTries = 3

// policy is a sampler on the service.
type policy struct {
	client *Client
	model  Model
	path   string // of saved weights, or "" for the base

	mu sync.Mutex
	id string // "" until it is first used

	samples, scores atomic.Int64 // requests so far
}

// Base returns a model without an adapter.
func (c *Client) Base(m Model) grpo.Policy { return &policy{client: c, model: m} }

// Policy returns a model with a saved adapter.
func (c *Client) Policy(ctx context.Context, m Model, s Saved) (grpo.Policy, error) {
	if s.Sampler == "" {
		return nil, errors.New("the saved adapter has no path")
	}
	p := &policy{client: c, model: m, path: s.Sampler}
	if _, err := p.open(ctx); err != nil {
		return nil, err
	}
	return p, nil
}

func (p *policy) open(ctx context.Context) (string, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.id != "" {
		return p.id, nil
	}
	c := p.client
	wanted := wire.CreateSamplerRequest{SessionID: c.session, SamplerSeqID: c.samplers.Add(1) - 1}
	wanted.BaseModel, wanted.ModelPath = p.model.Name, p.path
	var made wire.Sampler
	err := c.post(ctx, "create_sampling_session", wanted, &made)
	if p.id = made.SamplerID; err == nil && p.id == "" {
		err = c.malformed("create_sampling_session", errors.New("there is no sampling_session_id"))
	}
	return p.id, err
}

// Release implements grpo.Policy. Other services than Lockstep free a sampler in their own time.
func (p *policy) Release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.id != "" && p.client.isLockstep() {
		p.client.tryOnce(farewellLimit, "unload_sampler", wire.Sampler{SamplerID: p.id})
	}
}

// Sample implements grpo.Policy. The request's Until is applied to the finished samples.
func (p *policy) Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error) {
	return p.SampleUntil(ctx, r, nil)
}

// SampleUntil is Sample for a request whose Until looks for the given strings, so the service can stop there too.
func (p *policy) SampleUntil(ctx context.Context, r engine.Request, stop []string) ([]engine.Completion, error) {
	room := p.model.Context - len(r.Prompt)
	if room <= 0 {
		return nil, fmt.Errorf("a prompt of %d tokens %w in a context of %d", len(r.Prompt), engine.ErrContextFull, p.model.Context)
	}
	r.Samples, r.MaxTokens = max(r.Samples, 1), min(cmp.Or(r.MaxTokens, room), room)
	var all []engine.Completion
	for len(all) < r.Samples {
		part := r
		part.FirstSample, part.Samples = r.FirstSample+len(all), min(r.Samples-len(all), maxRequestSamples)
		completions, err := p.sampleAtOnce(ctx, part, stop)
		if err != nil {
			return nil, err
		}
		all = append(all, completions...)
	}
	for i := 0; i < len(all) && r.Until != nil; i++ {
		all[i] = endEarly(r, i, all[i])
	}
	return all, nil
}

// endEarly cuts a sample where the engine would have ended it. A service that is sent stop strings cannot be
// sent the stop tokens too, and may pass them.
func endEarly(r engine.Request, sample int, c engine.Completion) engine.Completion {
	for i, token := range c.Tokens {
		tokens, logprobs := slices.Clip(c.Tokens[:i+1]), slices.Clip(c.Logprobs[:i+1])
		if r.Until(sample, tokens, logprobs) || slices.Contains(r.Stop, token) {
			return engine.Completion{Tokens: tokens, Logprobs: logprobs}
		}
	}
	return c
}

func (p *policy) sampleAtOnce(ctx context.Context, r engine.Request, stop []string) ([]engine.Completion, error) {
	params := p.params(r)
	if len(stop) > 0 {
		params.Stop = &wire.Stop{Strings: stop}
	}
	result, err := p.draw(ctx, wire.SampleRequest{Prompt: r.Prompt, Samples: &r.Samples, Params: params})
	if err != nil {
		return nil, err
	}
	completions, err := p.completions(r, result.Sequences)
	return completions, p.client.malformed("asample", err)
}

func (p *policy) params(r engine.Request) wire.SamplingParams {
	params := wire.SamplingParams{
		MaxTokens:   &r.MaxTokens,
		Temperature: new(float64(r.Temperature)),
		TopP:        new(float64(cmp.Or(r.TopP, 1))),
		TopK:        cmp.Or(r.TopK, -1),
		Stop:        &wire.Stop{Tokens: r.Stop},
		Seed:        new(wire.Seed(r.Seed)),
	}
	if p.client.isLockstep() {
		params.StrictSeed, params.FirstSample, params.Train = true, r.FirstSample, &r.Train
		return params
	}
	// Elsewhere a seed may alone decide the draws, so a group's other requests and an episode's turns need their own.
	stream := uint64(r.FirstSample)<<32 | uint64(len(r.Prompt))
	params.Seed = new(wire.Seed(rand.New(rand.NewPCG(r.Seed, stream)).Int32N(1 << 30)))
	return params
}

func (p *policy) completions(r engine.Request, sequences []wire.Sequence) ([]engine.Completion, error) {
	if len(sequences) != r.Samples {
		return nil, fmt.Errorf("there are %d samples, and not %d", len(sequences), r.Samples)
	}
	completions := make([]engine.Completion, len(sequences))
	for i, s := range sequences {
		switch {
		case len(s.Tokens) == 0 || len(s.Tokens) > r.MaxTokens || len(s.Logprobs) != len(s.Tokens):
			return nil, fmt.Errorf("a sample of 1 to %d tokens has %d, with %d logprobs", r.MaxTokens, len(s.Tokens), len(s.Logprobs))
		case slices.Min(s.Tokens) < 0 || int(slices.Max(s.Tokens)) >= p.model.Vocab:
			return nil, fmt.Errorf("a sample has a token outside the vocabulary of %d, so it is another model's", p.model.Vocab)
		}
		completions[i] = engine.Completion{Tokens: s.Tokens, Logprobs: s.Logprobs, Truncated: s.StopReason == wire.Truncated}
	}
	return completions, nil
}

func (p *policy) draw(ctx context.Context, message wire.SampleRequest) (result wire.SampleResult, err error) {
	select {
	case p.client.openSamples <- struct{}{}:
		defer func() { <-p.client.openSamples }()
	case <-ctx.Done():
		return result, ctx.Err()
	}
	if message.SamplerID, err = p.open(ctx); err != nil {
		return result, err
	}
	for try := 1; ; try++ {
		message.SeqID = new(p.samples.Add(1) - 1)
		if err = p.client.sample(ctx, message, &result); try == sampleTries || !hasStatus(err, http.StatusGone) {
			return result, err
		}
	}
}

func (c *Client) sample(ctx context.Context, message wire.SampleRequest, result *wire.SampleResult) error {
	r, err := jsonRequest("asample", message)
	if err != nil {
		return err
	}
	f, err := c.submit(ctx, r)
	if err != nil {
		return err
	}
	if err = c.await(ctx, f, result); err != nil && ctx.Err() != nil {
		c.tryOnce(farewellLimit, "cancel_future", wire.FutureRequest{RequestID: f.id})
	}
	return err
}

// Score implements grpo.Policy.
func (p *policy) Score(ctx context.Context, data []engine.Datum) ([][]float32, error) {
	if !p.client.isLockstep() {
		return p.scoreAsPrompts(ctx, data)
	}
	id, err := p.open(ctx)
	if err != nil {
		return nil, err
	}
	result, err := p.client.forward(ctx, pass{data: data}, func(build func(wire.Turn) (request, error)) (future, error) {
		r, err := build(wire.Turn{ModelID: id, SeqID: p.scores.Add(1)})
		if err != nil {
			return future{}, err
		}
		return p.client.submit(ctx, r)
	})
	return result.Logprobs, err
}

// scoreAsPrompts takes the only way that the protocol has to score with a sampler: a request for each sequence.
func (p *policy) scoreAsPrompts(ctx context.Context, data []engine.Datum) ([][]float32, error) {
	if err := p.client.checkData(data); err != nil {
		return nil, err
	}
	logprobs := make([][]float32, len(data))
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.SetLimit(maxOpenSamples)
	for i, d := range data {
		tasks.Go(func() (err error) {
			logprobs[i], err = p.scoreAsPrompt(ctx, d)
			return err
		})
	}
	return logprobs, tasks.Wait()
}

func (p *policy) scoreAsPrompt(ctx context.Context, d engine.Datum) (logprobs []float32, err error) {
	targets := positions(d)
	if len(targets) == 0 {
		return nil, nil
	}
	prompt := d.Tokens[:targets[len(targets)-1]+1]
	result, err := p.draw(ctx, wire.SampleRequest{Prompt: prompt, PromptLogprobs: true, Params: wire.SamplingParams{MaxTokens: new(1)}})
	if err != nil {
		return nil, err
	}
	if len(result.PromptLogprobs) != len(prompt) {
		return nil, p.client.malformed("asample", fmt.Errorf("there are %d logprobs for a prompt of %d tokens", len(result.PromptLogprobs), len(prompt)))
	}
	for _, position := range targets {
		logprobs = append(logprobs, result.PromptLogprobs[position])
	}
	return logprobs, nil
}
