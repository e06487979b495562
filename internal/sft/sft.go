// Package sft is supervised fine-tuning: cross entropy on the marked tokens of fixed sequences.
//
// A step's loss is the mean over all marked tokens of its batch, so it does not depend on how the
// engine packs them.
package sft

import (
	"context"
	"fmt"
	"slices"
	"time"

	"lockstep/engine"
	"lockstep/internal/schedule"
)

// Example is one conversation. It has several sequences if its template rewrites earlier turns.
// Every sequence has a Mask.
type Example []engine.Datum

// Targets returns the number of tokens that carry a loss.
func (e Example) Targets() int {
	count := 0
	for _, datum := range e {
		for _, marked := range datum.Mask {
			if marked {
				count++
			}
		}
	}
	return count
}

// Trainer is an adapter in training.
type Trainer interface {
	ForwardBackward(ctx context.Context, data []engine.Datum, loss engine.Loss) (engine.Result, error)
	OptimStep(ctx context.Context, o engine.AdamW) (engine.Stats, error)
}

// Step reports one finished step.
type Step struct {
	Number, Epoch int // from 1
	LearningRate  float64
	Loss          float64
	GradNorm      float64 // before clipping
	Targets       int     // tokens that carried a loss
	Rows          int     // tokens computed
	Duration      time.Duration
}

// Train runs the plan and calls report after each step; an error from report ends the run. If ctx is
// cancelled, the trainer has the weights of the last step that was reported.
func Train(ctx context.Context, t Trainer, examples []Example, plan *schedule.Plan, report func(Step) error) error {
	for number := 1; number <= plan.Steps(); number++ {
		var batch Example
		for _, row := range plan.Batch(number) {
			batch = append(batch, examples[row]...)
		}
		step, err := learn(ctx, t, batch, plan.Optimizer(number))
		if err != nil {
			return fmt.Errorf("step %d: %w", number, err)
		}
		step.Number = number
		step.Epoch = plan.Epoch(number)
		if err := report(step); err != nil {
			return err
		}
	}
	return nil
}

func learn(ctx context.Context, t Trainer, batch Example, optimizer engine.AdamW) (Step, error) {
	start := time.Now()
	targets := batch.Targets()
	weight := 1 / float64(max(targets, 1))
	result, err := t.ForwardBackward(ctx, batch, engine.SumTokens(func(_, _ int, logp float64) (float64, float64) {
		return engine.CrossEntropy(logp, weight)
	}))
	if err != nil {
		return Step{}, err
	}
	stats, err := t.OptimStep(context.WithoutCancel(ctx), optimizer)
	return Step{
		LearningRate: optimizer.LearningRate,
		Loss:         result.Loss,
		GradNorm:     stats.GradNorm,
		Targets:      targets,
		Rows:         result.Rows,
		Duration:     time.Since(start),
	}, err
}

// Scorer is a model with fixed weights.
type Scorer interface {
	Score(ctx context.Context, data []engine.Datum) ([][]float32, error)
}

// examplesPerCall sets how often Loss reports progress.
const examplesPerCall = 64

// Loss returns the mean cross entropy over all marked tokens. It calls progress with the number of
// examples done.
func Loss(ctx context.Context, s Scorer, examples []Example, progress func(done int)) (float64, error) {
	var sum float64
	targets, done := 0, 0
	for chunk := range slices.Chunk(examples, examplesPerCall) {
		logprobs, err := s.Score(ctx, slices.Concat(chunk...))
		if err != nil {
			return 0, err
		}
		for _, logp := range slices.Concat(logprobs...) {
			sum -= float64(logp)
			targets++
		}
		done += len(chunk)
		progress(done)
	}
	return sum / float64(targets), nil
}
