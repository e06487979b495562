package sft

import (
	"context"
	"fmt"
	"iter"
	"runtime"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"lockstep/engine"
	"lockstep/internal/schedule"
	"lockstep/internal/team"
)

// Example is one conversation or text. A conversation has several sequences if its template rewrites earlier turns.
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

// Document returns the example that trains every token but the first, which nothing predicts. Tokens that
// exceed the context become several sequences, each opened by the last token of the one before.
func Document(tokens []int32, context int) Example {
	var example Example
	for first := 0; first < len(tokens)-1; first += max(context-1, 1) {
		piece := tokens[first:min(first+max(context, 2), len(tokens))]
		mask := slices.Repeat([]bool{true}, len(piece))
		mask[0] = false
		example = append(example, engine.Datum{Tokens: piece, Mask: mask})
	}
	return example
}

// Examples is a numbered set of examples, which need not be in memory.
type Examples interface {
	Len() int
	Example(index int) (Example, error) // it is called concurrently
}

// A reading is some examples on their way, made on all cores while the device works on earlier ones.
type reading struct {
	done     chan struct{}
	examples []Example
	err      error
}

func read(source Examples, indices []int) *reading {
	r := &reading{done: make(chan struct{}), examples: make([]Example, len(indices))}
	go func() {
		defer close(r.done)
		var tasks errgroup.Group
		tasks.SetLimit(runtime.GOMAXPROCS(0))
		for i, index := range indices {
			tasks.Go(func() (err error) {
				r.examples[i], err = source.Example(index)
				return err
			})
		}
		r.err = tasks.Wait()
	}()
	return r
}

// batches yields the examples of each batch from first to last, and reads one batch ahead.
func batches(source Examples, first, last int, indices func(batch int) []int) iter.Seq2[int, *reading] {
	return func(yield func(int, *reading) bool) {
		if first > last {
			return
		}
		next := read(source, indices(first))
		defer func() { <-next.done }()
		for batch := first; batch <= last; batch++ {
			current := next
			<-current.done
			if batch < last {
				next = read(source, indices(batch+1))
			}
			if !yield(batch, current) {
				return
			}
		}
	}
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

// Train runs the plan from the step after stepsDone, and calls report after each; an error from report ends
// the run. If ctx is cancelled, the trainer has the weights of the last step that was reported.
// Each of several ranks trains its share of every batch, and t's OptimStep must first add up their gradients.
func Train(ctx context.Context, ranks *team.Team, t Trainer, examples Examples, plan *schedule.Plan, stepsDone int, report func(Step) error) error {
	for number, batch := range batches(examples, stepsDone+1, plan.Steps(), plan.Batch) {
		if batch.err != nil {
			return fmt.Errorf("step %d: %w", number, batch.err)
		}
		step, err := learn(ctx, ranks, t, batch.examples, plan.Optimizer(number))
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

// tally is what one rank computed of a step.
type tally struct {
	Loss float64
	Rows int
}

func learn(ctx context.Context, ranks *team.Team, t Trainer, batch []Example, optimizer engine.AdamW) (Step, error) {
	start := time.Now()
	step := Step{LearningRate: optimizer.LearningRate, Targets: slices.Concat(batch...).Targets()}
	weight := 1 / float64(max(step.Targets, 1))
	loss := engine.SumTokens(func(_, _ int, logp float64) (float64, float64) { return engine.CrossEntropy(logp, weight) })
	mine := share(ranks, batch)
	tallies, err := team.Gather(ctx, ranks, func(ctx context.Context) (tally, error) {
		if len(mine) == 0 {
			return tally{}, nil
		}
		result, err := t.ForwardBackward(ctx, mine, loss)
		return tally{result.Loss, result.Rows}, err
	})
	if err != nil {
		return Step{}, err
	}
	for _, m := range tallies {
		step.Loss += m.Loss
		step.Rows += m.Rows
	}
	stats, err := t.OptimStep(context.WithoutCancel(ctx), optimizer)
	step.GradNorm, step.Duration = stats.GradNorm, time.Since(start)
	return step, err
}

// share returns the sequences of this rank's examples. All ranks get about as many tokens.
func share(ranks *team.Team, batch []Example) (data []engine.Datum) {
	tokens := make([]int, len(batch))
	for i, example := range batch {
		for _, datum := range example {
			tokens[i] += len(datum.Tokens)
		}
	}
	for _, place := range ranks.Balance(tokens) {
		data = append(data, batch[place]...)
	}
	return data
}

// Scorer is a model with fixed weights.
type Scorer interface {
	Score(ctx context.Context, data []engine.Datum) ([][]float32, error)
}

// examplesPerCall sets how often Losses reports.
const examplesPerCall = 64

// Losses calls report for each example, in order, with the sum of its cross entropies and their number.
func Losses(ctx context.Context, s Scorer, examples Examples, report func(sum float64, targets int)) error {
	indices := func(call int) (chosen []int) {
		for i := (call - 1) * examplesPerCall; i < min(call*examplesPerCall, examples.Len()); i++ {
			chosen = append(chosen, i)
		}
		return chosen
	}
	for _, batch := range batches(examples, 1, (examples.Len()+examplesPerCall-1)/examplesPerCall, indices) {
		if batch.err != nil {
			return batch.err
		}
		logprobs, err := s.Score(ctx, slices.Concat(batch.examples...))
		if err != nil {
			return err
		}
		for _, example := range batch.examples {
			var sum float64
			for _, logp := range slices.Concat(logprobs[:len(example)]...) {
				sum -= float64(logp)
			}
			report(sum, example.Targets())
			logprobs = logprobs[len(example):]
		}
	}
	return nil
}
