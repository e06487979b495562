package openai

import (
	"context"
	"math"
	"slices"

	"lockstep/engine"
)

// mostLogprobs returns how many values the reply would hold if no choice stopped early.
func (j *job) mostLogprobs() int {
	if !j.logprobs {
		return 0
	}
	tokens := 0
	for _, p := range j.prompts {
		tokens += p.maxTokens
	}
	return tokens*j.samples*(1+j.top) + j.echoedLogprobs()
}

// echoedLogprobs returns how many of those values belong to the prompts.
func (j *job) echoedLogprobs() int {
	if !j.scorePrompt {
		return 0
	}
	tokens := 0
	for _, p := range j.prompts {
		tokens += len(p.ids)
	}
	return tokens * j.samples * (1 + j.top)
}

// score computes the logprobs that sampling does not give. No delta is taken before it has returned.
func (j *job) score(ctx context.Context, p *prompt) error {
	if j.scorePrompt {
		if err := j.scoreGiven(ctx, p); err != nil {
			return err
		}
	}
	for _, c := range p.choices {
		if err := j.addAlternatives(ctx, p.ids, c.tokens); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) scoreGiven(ctx context.Context, p *prompt) error {
	p.scored = make([]token, len(p.ids))
	for i, id := range p.ids {
		p.scored[i].id = id
	}
	if len(p.ids) == 1 {
		return nil
	}
	logprobs, err := j.sampler.Score(ctx, []engine.Datum{{Tokens: p.ids, Temperature: j.temperature}})
	if err != nil {
		return err
	}
	for i, logprob := range logprobs[0] {
		p.scored[i+1].logprob = logprob
	}
	return j.addAlternatives(ctx, p.ids[:1], p.scored[1:])
}

// addAlternatives finds the likeliest tokens in the place of each of those that follow before.
func (j *job) addAlternatives(ctx context.Context, before []int32, tokens []token) error {
	if j.top == 0 || len(tokens) == 0 {
		return nil
	}
	d := engine.Datum{Tokens: slices.Clone(before), Mask: make([]bool, len(before)), Temperature: j.temperature}
	for _, t := range tokens {
		d.Tokens, d.Mask = append(d.Tokens, t.id), append(d.Mask, true)
	}
	tops, err := j.sampler.Top(ctx, d, j.top)
	for i, top := range tops {
		tokens[i].top = top
	}
	return err
}

// exact widens a logprob, so that a client that reads doubles gets its very value. JSON has no infinity, for which
// the API has -9999.
func exact(logprob float32) float64 {
	if math.IsInf(float64(logprob), -1) {
		return -9999
	}
	return float64(logprob)
}
