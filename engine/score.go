package engine

import (
	"context"
	"fmt"

	"lockstep/lora"
)

// Datum is one sequence to score or train on. Prefixes that data have in common are computed once.
type Datum struct {
	Tokens []int32
	// Mask has a value per token and marks the targets: the tokens whose logprobs are wanted. The
	// first token cannot be one. A nil Mask marks all others.
	Mask        []bool
	Temperature float32 // 0 means 1
	Fresh       bool    // its forward pass is computed even if the sampler recorded it
}

func (d Datum) isTarget(position int) bool {
	return position > 0 && (d.Mask == nil || d.Mask[position])
}

// inputs returns the tokens that the model must read: those before the last target.
func (d Datum) inputs() []int32 {
	for position := len(d.Tokens) - 1; position > 0; position-- {
		if d.isTarget(position) {
			return d.Tokens[:position]
		}
	}
	return nil
}

// Score returns the logprobs of each datum's targets under snapshot s, or under the base if s is nil.
func (e *Engine) Score(ctx context.Context, s *lora.Snapshot, data []Datum) ([][]float32, error) {
	if err := e.retain(s); err != nil {
		return nil, err
	}
	defer s.Release()
	if err := e.checkData(data); err != nil {
		return nil, err
	}
	var result Result
	err := e.do(ctx, func() (err error) {
		result, err = e.runPass(ctx, pass{snapshot: s, data: data})
		return err
	})
	return result.Logprobs, err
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
