package engine

import (
	"context"
	"fmt"
	"iter"
	"slices"

	"lockstep/lora"
)

// Datum is one sequence to score or train on. Prefixes that data have in common are computed once.
type Datum struct {
	Tokens []int32
	// Mask has a value per token and marks the targets: the tokens whose logprobs are wanted. The
	// first token cannot be one. A nil Mask marks all others.
	Mask []bool
	// Targets, if not nil, replaces Mask, and need not follow the sequence. They may come in any order, which
	// their logprobs keep, and a position may have many.
	Targets     []Target
	Temperature float32 // 0 means 1
	Fresh       bool    // its forward pass is computed even if the sampler recorded it
}

// Target asks for the logprob of Token as the one that follows Tokens[Position].
type Target struct {
	Position int
	Token    int32
}

// targets yields d's targets, in the order of their logprobs.
func (d Datum) targets() iter.Seq[Target] {
	if d.Targets != nil {
		return slices.Values(d.Targets)
	}
	return func(yield func(Target) bool) {
		for next := 1; next < len(d.Tokens); next++ {
			if (d.Mask == nil || d.Mask[next]) && !yield(Target{Position: next - 1, Token: d.Tokens[next]}) {
				return
			}
		}
	}
}

// inputs returns the tokens that the model must read: those up to the last one that predicts a target.
func (d Datum) inputs() []int32 {
	end := 0
	for t := range d.targets() {
		end = max(end, t.Position+1)
	}
	return d.Tokens[:end]
}

// crowding returns the most Targets that one position has.
func (d Datum) crowding() int {
	if len(d.Targets) == 0 {
		return 0
	}
	counts := make([]int, len(d.Tokens))
	for _, t := range d.Targets {
		counts[t.Position]++
	}
	return slices.Max(counts)
}

// Score returns the logprobs of each datum's targets under snapshot s, or under the base if s is nil.
func (e *Engine) Score(ctx context.Context, s *lora.Snapshot, data []Datum) ([][]float32, error) {
	result, err := e.forwardOnly(ctx, pass{snapshot: s, data: data})
	return result.Logprobs, err
}

func (e *Engine) forwardOnly(ctx context.Context, p pass) (result Result, err error) {
	if err := e.retain(p.snapshot); err != nil {
		return result, err
	}
	defer p.snapshot.Release()
	if err := e.checkData(p.data); err != nil {
		return result, err
	}
	err = e.do(ctx, func() (err error) {
		result, err = e.runPass(ctx, p)
		return err
	})
	return result, err
}

func (e *Engine) checkData(data []Datum) error {
	for i, d := range data {
		if err := e.checkDatum(d); err != nil {
			return fmt.Errorf("sequence %d: %w", i, err)
		}
	}
	return nil
}

func (e *Engine) checkDatum(d Datum) error {
	switch {
	case len(d.Tokens) > e.memory.Context:
		return fmt.Errorf("its %d tokens do not fit a context of %d", len(d.Tokens), e.memory.Context)
	case d.Targets != nil:
		if err := e.checkTargets(d); err != nil {
			return err
		}
	case d.Mask != nil && len(d.Mask) != len(d.Tokens):
		return fmt.Errorf("it has %d tokens but %d mask values", len(d.Tokens), len(d.Mask))
	case len(d.Mask) > 0 && d.Mask[0]:
		return fmt.Errorf("its first token (%d) is marked as a target, but nothing predicts it", d.Tokens[0])
	}
	if err := checkTemperature(d.Temperature); err != nil {
		return err
	}
	return e.checkTokens(d.Tokens)
}

func (e *Engine) checkTargets(d Datum) error {
	for i, t := range d.Targets {
		switch {
		case t.Position < 0 || t.Position >= len(d.Tokens):
			return fmt.Errorf("its target %d is at position %d, but it has %d tokens", i, t.Position, len(d.Tokens))
		case t.Token < 0 || int(t.Token) >= e.config.Vocab:
			return fmt.Errorf("its target %d is token %d, which is outside the vocabulary of %d", i, t.Token, e.config.Vocab)
		}
	}
	if most := d.crowding(); most > e.memory.MaxRows {
		return fmt.Errorf("it has %d targets at one position, and the limit is %d: divide them among copies of it", most, e.memory.MaxRows)
	}
	return nil
}
