package engine

import (
	"errors"
	"fmt"
	"math"
	"slices"
)

var errNotFinite = errors.New("the model's logits are not finite: its weights or the adapter hold NaN or huge values")

// draw is one sampled token.
type draw struct {
	token   int32
	logprob float32
}

// advance appends the tokens that were drawn, one per sample in the order of the running branches.
func (s *sampler) advance(drawn []draw) {
	parents := s.running
	s.running = make([]*branch, 0, len(parents))
	for _, parent := range parents {
		own := drawn[:len(parent.samples)]
		drawn = drawn[len(own):]
		parent.cached++
		for _, b := range s.split(parent, own) {
			if b.settle() {
				s.retire(b)
			} else {
				s.running = append(s.running, b)
			}
		}
	}
}

// split returns a branch for each distinct token that b's samples drew. The first is b itself.
func (s *sampler) split(b *branch, drawn []draw) []*branch {
	samples := b.samples
	b.samples = nil
	branches, tokens := []*branch{b}, drawn[:1:1]
	for i, sample := range samples {
		which := slices.IndexFunc(tokens, func(d draw) bool { return d.token == drawn[i].token })
		if which < 0 {
			which = len(tokens)
			tokens = append(tokens, drawn[i])
			branches = append(branches, &branch{
				group:    b.group,
				tokens:   slices.Clip(b.tokens), // so that appending copies
				logprobs: slices.Clip(b.logprobs),
				pages:    s.pool.share(b.pages, b.cached),
				cached:   b.cached,
				trail:    b.trail,
			})
		}
		branches[which].samples = append(branches[which].samples, sample)
	}
	for i, d := range tokens {
		branches[i].tokens = append(branches[i].tokens, d.token)
		branches[i].logprobs = append(branches[i].logprobs, d.logprob)
	}
	return branches
}

// settle reports whether b has ended with its last token, and hands its group the samples that have.
func (b *branch) settle() bool {
	g := b.group
	if g.unfinished == 0 {
		return true
	}
	if logprob := float64(b.logprobs[len(b.logprobs)-1]); math.IsNaN(logprob) || math.IsInf(logprob, 0) {
		g.finish(errNotFinite)
		return true
	}
	going, err := b.endSamples()
	if err != nil || g.unfinished == 0 {
		g.finish(err)
	}
	if err != nil || len(going) == 0 {
		return true
	}
	b.samples = going
	return false
}

// endSamples completes those of b's samples that end here, and returns the others.
func (b *branch) endSamples() (going []int, err error) {
	g := b.group
	drawn := b.tokens[len(g.Prompt):]
	stopToken, full := slices.Contains(g.Stop, drawn[len(drawn)-1]), len(drawn) == g.MaxTokens
	if g.Until == nil && !stopToken && !full {
		return b.samples, nil
	}
	// Until runs on the engine's goroutine, where its author could not recover.
	defer func() {
		if value := recover(); value != nil {
			err = fmt.Errorf("the request's Until panicked: %v", value)
		}
	}()
	for _, sample := range b.samples {
		stopped := g.Until != nil && g.Until(sample, slices.Clip(drawn), slices.Clip(b.logprobs)) || stopToken
		if !stopped && !full {
			going = append(going, sample)
			continue
		}
		g.completions[sample] = Completion{Tokens: slices.Clone(drawn), Logprobs: slices.Clone(b.logprobs), Truncated: !stopped, Cached: g.cached}
		g.unfinished--
	}
	return going, nil
}
