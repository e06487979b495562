package grpo

import (
	"context"
	"math"
	"slices"

	"lockstep/engine"
	"lockstep/internal/team"
)

// learn takes the step's optimizer steps and fills in what they measured.
func (t *training) learn(ctx context.Context, step *Step) error {
	batches := t.minibatches(step.Groups)
	m := &tally{Gap: math.NaN()}
	if err := t.Team.Do(ctx, func(ctx context.Context) error { return t.prepare(ctx, step, batches, m) }); err != nil {
		return err
	}
	updates := float64(t.UpdatesPerBatch * len(batches))
	for pass := range t.UpdatesPerBatch {
		for _, b := range batches {
			var result engine.Result
			err := t.Team.Do(ctx, func(ctx context.Context) (err error) {
				result, err = t.forwardBackward(ctx, step, b, m)
				return err
			})
			if err != nil {
				return err
			}
			if pass == 0 {
				m.Data += len(b.data)
				m.Rows += result.Rows
				m.Sampled = append(m.Sampled, slices.Concat(b.sampled...)...)
				m.Trained = append(m.Trained, slices.Concat(result.Logprobs...)...)
			}
			m.Loss += result.Loss / updates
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
	tallies, err := team.Exchange(ctx, t.Team, *m)
	if err != nil {
		return err
	}
	step.addUp(tallies, t.Objective)
	t.reuse = t.reuse && !(step.LogprobGap > 0)
	return nil
}

// minibatches divides the groups evenly and in order, and returns the parts that take an optimizer step.
func (t *training) minibatches(groups []Group) (batches []*batch) {
	parts := min(max(t.Minibatches, 1), len(groups))
	for i := range parts {
		part := groups[i*len(groups)/parts : (i+1)*len(groups)/parts]
		if !t.SkipEmpty || slices.ContainsFunc(trajectories(part...), t.hasGradient) {
			batches = append(batches, newBatch(part, t.Config))
		}
	}
	return batches
}

// prepare does what must come before the weights change.
func (t *training) prepare(ctx context.Context, step *Step, batches []*batch, m *tally) (err error) {
	uncompared := len(batches) == 0 || !batches[0].has(step.version())
	if uncompared && !t.reuse || t.reuse && (step.Number == 1 || step.Number%t.CheckEvery == 0) {
		if err := t.probeGap(ctx, step, m); err != nil {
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
		m.addReference(b)
	}
	return nil
}

func (t *training) forwardBackward(ctx context.Context, step *Step, b *batch, m *tally) (result engine.Result, err error) {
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
		m.FirstRows, m.Reused = result.Rows, result.Reused
		t.noteGap(m, b.gap(result.Logprobs, step.version()), result.Reused == 0)
	}
	return result, err
}

// probeGap compares sampler and trainer on one of this rank's groups, with a forward pass of the trainer's own.
func (t *training) probeGap(ctx context.Context, step *Step, m *tally) error {
	for _, group := range ownGroups(step.Groups) {
		var probe batch
		for _, episode := range trajectories(group) {
			probe.add(episode, 0, t.Config)
		}
		if !probe.has(step.version()) {
			continue
		}
		result, err := t.learner.ForwardBackward(ctx, probe.data, nil)
		if err == nil {
			t.noteGap(m, probe.gap(result.Logprobs, step.version()), true)
		}
		return err
	}
	return nil
}

// noteGap ends the reuse at once if there is a gap. The other ranks follow from the next step.
func (t *training) noteGap(m *tally, gap float64, independent bool) {
	t.reuse = t.reuse && gap == 0
	m.noteGap(gap, independent)
}
