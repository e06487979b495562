package grpo

import (
	"context"
	"math"
	"slices"

	"lockstep/engine"
)

// learn takes the step's optimizer steps and fills in what they measured.
func (t *training) learn(ctx context.Context, step *Step) error {
	batches := t.minibatches(step.Groups)
	if err := t.prepare(ctx, step, batches); err != nil {
		return err
	}
	updates := float64(t.UpdatesPerBatch * len(batches))
	var sampled, trained []float32
	for pass := range t.UpdatesPerBatch {
		for _, b := range batches {
			result, err := t.forwardBackward(ctx, step, b)
			if err != nil {
				return err
			}
			if pass == 0 {
				step.Data += len(b.data)
				step.Rows += result.Rows
				sampled = append(sampled, slices.Concat(b.sampled...)...)
				trained = append(trained, slices.Concat(result.Logprobs...)...)
			}
			step.Loss += result.Loss / updates
			// From here on the weights change, so the step is seen through to its report.
			ctx = context.WithoutCancel(ctx)
			// An empty batch steps as a zero gradient does: momentum and weight decay go on.
			stats, err := t.learner.OptimStep(ctx, t.plan.Optimizer(step.Number))
			if err != nil {
				return err
			}
			step.Updates++
			step.GradNorm += stats.GradNorm / updates
		}
	}
	step.Drift = measureDrift(sampled, trained, t.Objective)
	return nil
}

// minibatches divides the groups evenly and in order, and returns the parts that take an optimizer step.
func (t *training) minibatches(groups []Group) (batches []*batch) {
	parts := min(max(t.Minibatches, 1), len(groups))
	for i := range parts {
		b := newBatch(groups[i*len(groups)/parts:(i+1)*len(groups)/parts], t.Config)
		if len(b.data) > 0 || !t.SkipEmpty {
			batches = append(batches, b)
		}
	}
	return batches
}

// prepare does what must come before the weights change.
func (t *training) prepare(ctx context.Context, step *Step, batches []*batch) (err error) {
	uncompared := len(batches) == 0 || !batches[0].has(step.version())
	if uncompared && !t.reuse || t.reuse && (step.Number == 1 || step.Number%t.CheckEvery == 0) {
		if err := t.probeGap(ctx, step); err != nil {
			return err
		}
	}
	for _, b := range batches {
		for i := range b.data {
			b.data[i].Fresh = !t.reuse
		}
		if len(b.data) > 0 && t.KLPenalty > 0 {
			if b.reference, err = t.Reference.Score(ctx, b.data); err != nil {
				return err
			}
		}
	}
	step.KL = meanKL(batches)
	return nil
}

func (t *training) forwardBackward(ctx context.Context, step *Step, b *batch) (result engine.Result, err error) {
	if len(b.data) == 0 {
		return result, nil
	}
	objective := b.loss(t.Objective)
	loss := func(datum int, dlogp, logp []float32) float64 {
		t.beat()
		return objective(datum, dlogp, logp)
	}
	if l, ok := t.learner.(onPolicyLearner); ok && step.Updates == 0 && step.Staleness.Max == 0 {
		result, err = l.ForwardBackwardExpecting(ctx, b.data, b.sampled, loss)
	} else {
		result, err = t.learner.ForwardBackward(ctx, b.data, loss)
	}
	if err == nil && step.Updates == 0 && b.has(step.version()) {
		step.Reused = float64(result.Reused) / float64(max(result.Rows, 1))
		t.noteGap(step, b.gap(result.Logprobs, step.version()), result.Reused == 0)
	}
	return result, err
}

// probeGap compares sampler and trainer on one group, with a forward pass of the trainer's own.
func (t *training) probeGap(ctx context.Context, step *Step) error {
	for _, group := range step.Groups {
		var probe batch
		for _, episode := range trajectories(group) {
			probe.add(episode, 0, t.Config)
		}
		if !probe.has(step.version()) {
			continue
		}
		result, err := t.learner.ForwardBackward(ctx, probe.data, nil)
		if err == nil {
			t.noteGap(step, probe.gap(result.Logprobs, step.version()), true)
		}
		return err
	}
	return nil
}

// noteGap records a comparison. One that is not independent proves nothing unless it finds a gap.
func (t *training) noteGap(step *Step, gap float64, independent bool) {
	if gap != 0 {
		t.reuse = false
	}
	if (independent || gap != 0) && (math.IsNaN(step.LogprobGap) || step.LogprobGap < gap) {
		step.LogprobGap = gap
	}
}
