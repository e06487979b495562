package engine

import (
	"context"
	"errors"
	"fmt"
	"math"

	"lockstep/lora"
)

// ErrContextFull is the cause of the error for a prompt that leaves no room for a token.
var ErrContextFull = errors.New("leaves no room")

// Request asks for completions of one prompt, which is computed once for all of them.
type Request struct {
	Prompt      []int32
	Samples     int     // 0 means 1; at most 65,536
	MaxTokens   int     // 0, or more than the context leaves, means what the context leaves
	Temperature float32 // 0 is greedy, and reports the logprobs of temperature 1
	TopP        float32 // 0 and 1 keep all tokens
	TopK        int     // 0 keeps all tokens
	Seed        uint64
	FirstSample int     // the number of the first, so that several requests can draw what one would
	Stop        []int32 // tokens that end a completion
	// Train says that the snapshot's trainer will take the gradient of these samples before its next step.
	// With Limits.StepTokens, the engine then records their forward pass for that, as far as memory allows.
	Train bool
	// Keep says that later requests will extend these completions, as the turns of a conversation do. Until
	// the call's context ends, the engine keeps their keys and values, as far as memory allows.
	Keep bool
	// Cache leaves the keys and values for any later request that starts with the same tokens, until their
	// memory is needed.
	Cache bool
	// Until, if set, is called after every token with one sample's completion so far, which it must not change.
	// True ends that sample as a stop token does. It runs on the engine's goroutine, so it must be quick and
	// must not call the engine.
	Until func(sample int, tokens []int32, logprobs []float32) bool
}

// Completion is one sampled continuation, without the prompt.
type Completion struct {
	Tokens []int32 // ends with the stop token, if one was sampled
	// Logprobs has a value per token, after temperature and over the whole vocabulary: top-k and
	// top-p choose the token but do not change its logprob.
	Logprobs  []float32
	Truncated bool // it ended at the length limit
	Cached    int  // tokens of the prompt that another request had computed
}

// Sample draws completions from the base model with snapshot s applied, or from the base alone if s
// is nil. Make many calls at once to fill the device.
func (e *Engine) Sample(ctx context.Context, s *lora.Snapshot, r Request) ([]Completion, error) {
	if err := e.checkRequest(r); err != nil {
		return nil, err
	}
	if err := e.retain(s); err != nil {
		return nil, err
	}
	defer s.Release()
	room := e.memory.Context - len(r.Prompt)
	if r.MaxTokens == 0 || r.MaxTokens > room {
		r.MaxTokens = room
	}
	if r.TopP == 0 {
		r.TopP = 1
	}
	r.Samples = max(r.Samples, 1)
	r.TopK = min(r.TopK, e.config.Vocab)

	g := &group{Request: r, ctx: ctx, snapshot: s, cached: -1, done: make(chan error, 1)}
	if err := e.do(ctx, func() error { e.sampler.add(g); return nil }); err != nil {
		return nil, err
	}
	if err := <-g.done; err != nil {
		return nil, err
	}
	return g.completions, nil
}

const maxSamples = 1 << 16

func (e *Engine) checkRequest(r Request) error {
	switch {
	case len(r.Prompt) == 0:
		return errors.New("the prompt is empty: it needs at least one token")
	case len(r.Prompt) >= e.memory.Context:
		return fmt.Errorf("a prompt of %d tokens %w in a context of %d", len(r.Prompt), ErrContextFull, e.memory.Context)
	case r.Samples < 0 || r.MaxTokens < 0 || r.TopK < 0:
		return errors.New("the number of samples, the token limit and top-k cannot be negative")
	case r.Samples > maxSamples:
		return fmt.Errorf("%d samples are more than the %d that one request may ask for", r.Samples, maxSamples)
	case !(r.TopP >= 0 && r.TopP <= 1):
		return fmt.Errorf("top-p is %v: it must be between 0 and 1", r.TopP)
	}
	return errors.Join(checkTemperature(r.Temperature), e.checkTokens(r.Prompt))
}

// minTemperature keeps logits/temperature far from overflow.
const minTemperature = 1e-6

func checkTemperature(t float32) error {
	if t == 0 || (t >= minTemperature && t <= math.MaxFloat32) {
		return nil
	}
	return fmt.Errorf("the temperature is %v: it must be 0 (greedy), or finite and at least %v", t, minTemperature)
}

func (e *Engine) checkTokens(tokens []int32) error {
	for i, token := range tokens {
		if token < 0 || int(token) >= e.config.Vocab {
			return fmt.Errorf("token %d at position %d is outside the model's vocabulary of %d", token, i, e.config.Vocab)
		}
	}
	return nil
}

// uniform returns the random number in [0, 1) that decides one token. It has no state, so that
// batching and eviction cannot change a sample.
func uniform(seed uint64, sample, position int) float32 {
	bits := mix(mix(mix(seed)+uint64(sample)) + uint64(position))
	return float32(bits>>40) / (1 << 24)
}

// mix is one round of the SplitMix64 generator.
func mix(x uint64) uint64 {
	x += 0x9e3779b97f4a7c15
	x = (x ^ x>>30) * 0xbf58476d1ce4e5b9
	x = (x ^ x>>27) * 0x94d049bb133111eb
	return x ^ x>>31
}
