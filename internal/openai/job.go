package openai

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime/debug"

	"golang.org/x/sync/errgroup"

	"lockstep/engine"
)

// job samples the choices of one request: settings.samples of each prompt, in the prompts' order.
type job struct {
	settings
	sampler    Sampler
	stopTokens []int32
	prompts    []*prompt
	choices    []*choice
	progress   chan struct{} // holds a value if some choice may have gained a token
}

// prompt is one prompt of a job, and what sampling it found.
type prompt struct {
	ids       []int32
	maxTokens int
	choices   []*choice

	scored        []token // with settings.scorePrompt, one for each id; the first has no logprob
	cached, drawn int
}

// newJob checks prompts against the limits. param is the parameter that they came from.
func (h *Handler) newJob(s settings, sampler Sampler, param string, prompts [][]int32) (*job, error) {
	j := &job{settings: s, sampler: sampler, stopTokens: h.options.Format.StopTokens(), progress: make(chan struct{}, 1)}
	for _, ids := range prompts {
		if err := h.checkPrompt(param, ids, s.maxTokens); err != nil {
			return nil, err
		}
		p := &prompt{ids: ids, maxTokens: min(s.maxTokens, h.options.Context-len(ids))}
		for i := range s.samples {
			p.choices = append(p.choices, &choice{index: len(j.choices) + i, tokenizer: h.options.Format.Tokenizer(),
				stopTokens: j.stopTokens, maxTokens: p.maxTokens, text: text{stops: s.stops}})
		}
		j.prompts, j.choices = append(j.prompts, p), append(j.choices, p.choices...)
	}
	if most := j.mostLogprobs(); most > maxLogprobs {
		return nil, invalid("logprobs", "could come to %d values, and the limit is %d: ask for fewer tokens, choices"+
			" or alternatives", most, maxLogprobs)
	}
	return j, nil
}

func (h *Handler) checkPrompt(param string, ids []int32, maxTokens int) error {
	if len(ids) == 0 {
		return invalid(param, "is empty: it needs at least one token")
	}
	if len(ids)+min(1, maxTokens) > h.options.Context {
		// Frameworks recognise this failure by its code, or by the words "maximum context length".
		f := invalid(param, "came to %d tokens, which leaves no room in this model's maximum context length of %d:"+
			" send less, or start the server with a larger --context", len(ids), h.options.Context)
		f.code = "context_length_exceeded"
		return f
	}
	for _, id := range ids {
		if id < 0 || int(id) >= h.options.Vocab {
			return invalid(param, "holds the token %d, which is outside the model's vocabulary of %d", id, h.options.Vocab)
		}
	}
	return nil
}

// run samples, and calls emit whenever there are new deltas. Without a stream, that is once, with one for each choice.
func (j *job) run(ctx context.Context, emit func([]delta) error) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	for _, p := range j.prompts {
		group.Go(func() error { return j.work(ctx, p) })
	}
	done := make(chan error, 1)
	go func() { done <- group.Wait() }()

	progress := j.progress
	if !j.stream || j.top > 0 || j.scorePrompt { // these logprobs come from a pass after sampling
		progress = nil
	}
	for {
		select {
		case <-progress:
			if err := j.emitNew(emit); err != nil {
				cancel()
				<-done // the model must not be released while it is in use
				return err
			}
		case err := <-done:
			if crash, ok := errors.AsType[panicked](err); ok {
				panic(crash)
			}
			if err != nil {
				return err
			}
			return j.emitNew(emit)
		}
	}
}

func (j *job) emitNew(emit func([]delta) error) error {
	var deltas []delta
	for _, c := range j.choices {
		if d, ok := c.take(); ok {
			deltas = append(deltas, d)
		}
	}
	if len(deltas) == 0 {
		return nil
	}
	return emit(deltas)
}

// panicked carries a panic, with its stack, to the request's goroutine. Only there can the server recover from it.
type panicked string

func (p panicked) Error() string { return string(p) }

func (j *job) work(ctx context.Context, p *prompt) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = panicked(fmt.Sprintf("%v\n%s", cause, debug.Stack()))
		}
	}()
	if err := j.sample(ctx, p); err != nil {
		return fmt.Errorf("sampling: %w", err)
	}
	if err := j.score(ctx, p); err != nil {
		return fmt.Errorf("computing logprobs: %w", err)
	}
	return nil
}

func (j *job) sample(ctx context.Context, p *prompt) error {
	if p.maxTokens == 0 { // which to the engine would mean no limit
		for _, c := range p.choices {
			c.endEmpty()
		}
		return nil
	}
	completions, err := j.sampler.Sample(ctx, j.request(p))
	if err != nil {
		return err
	}
	p.cached = completions[0].Cached
	for _, c := range completions {
		p.drawn += len(c.Tokens)
	}
	return nil
}

func (j *job) request(p *prompt) engine.Request {
	r := engine.Request{
		Prompt: p.ids, Samples: j.samples, MaxTokens: p.maxTokens, Stop: j.stopTokens, Cache: true,
		Temperature: j.temperature, TopP: j.topP, TopK: j.topK, Seed: rand.Uint64(),
	}
	if j.seed != nil {
		r.Seed = uint64(*j.seed)
	}
	r.Until = func(sample int, tokens []int32, logprobs []float32) bool {
		stopped := p.choices[sample].add(tokens[len(tokens)-1], logprobs[len(logprobs)-1])
		select {
		case j.progress <- struct{}{}:
		default:
		}
		return stopped
	}
	return r
}

type usage struct {
	PromptTokens     int64 `json:"prompt_tokens"`
	CompletionTokens int64 `json:"completion_tokens"`
	TotalTokens      int64 `json:"total_tokens"`
	PromptDetails    struct {
		CachedTokens int64 `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
}

// usage is valid once run has succeeded. A prompt counts once, however many samples it has.
func (j *job) usage() *usage {
	u := &usage{}
	for _, p := range j.prompts {
		u.PromptTokens += int64(len(p.ids))
		u.PromptDetails.CachedTokens += int64(p.cached)
		u.CompletionTokens += int64(p.drawn)
	}
	u.TotalTokens = u.PromptTokens + u.CompletionTokens
	return u
}
