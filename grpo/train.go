package grpo

import (
	"context"
	"errors"
	"fmt"
	"time"

	"lockstep/internal/schedule"
)

// Step reports one finished step.
type Step struct {
	Number, Steps int // this one, from 1, and the length of the run
	Epoch         int // from 1
	Groups        []Group
	Summary

	Updates int // optimizer steps; 0 if SkipEmpty left out all
	Data    int // sequences that were trained on
	Rows    int // tokens that one pass over those computed, after sharing prefixes

	LearningRate float64
	Loss         float64 // the mean over the step's updates
	GradNorm     float64 // before clipping; the mean over the step's updates
	KL           float64 // from the reference, per token; NaN if it was not computed
	// LogprobGap is the largest difference between the sampler's and the trainer's logprob of a token,
	// under equal weights. Lockstep's engine makes it 0. It is NaN in a step that did not compute both.
	LogprobGap float64
	Reused     float64 // the share of the first update's forward pass that was the sampler's
	Staleness  Staleness
	Drift      Drift

	Duration time.Duration
	Sampling time.Duration // the part of Duration spent waiting for its groups to be sampled and graded
}

// version returns that of the weights which the step begins with.
func (s *Step) version() int32 { return int32(s.Number - 1) }

// Train runs GRPO on the problems. It calls report, if that is not nil, after each step; an error from
// report ends the run and is returned.
//
// If ctx is cancelled, Train returns its error, and the learner has the weights of the last step that
// was reported. However it ends, it first ends the episodes in play and releases its policies.
func Train(ctx context.Context, l Learner, format Chat, problems Problems, c Config, report func(Step) error) error {
	plan, err := schedule.New(schedule.Config(c.Schedule), problems.Len())
	if err := errors.Join(err, c.check(), checkProblems(problems, c.Teacher == nil)); err != nil {
		return err
	}
	if c.Reference == nil {
		c.Reference = l.Base()
		defer c.Reference.Release()
	}
	r := newRoller(c.Rollout, format, problems, c.Seed, nil)
	r.needGrades = c.Teacher == nil
	t := training{Config: c, learner: l, plan: plan, pipeline: startPipeline(ctx, r, plan, c)}
	defer t.pipeline.close()
	// The record of a forward pass holds one snapshot's, and serves only sequences that are wholly in it.
	t.reuse = c.CheckEvery > 0 && c.MaxStaleness == 0
	for number := c.StepsDone + 1; number <= plan.Steps(); number++ {
		step, err := t.step(ctx, number)
		if err != nil {
			return fmt.Errorf("step %d: %w", number, err)
		}
		if report == nil {
			continue
		}
		if err := report(step); err != nil {
			return err
		}
	}
	return nil
}

type training struct {
	Config
	learner  Learner
	pipeline *pipeline
	plan     *schedule.Plan
	reuse    bool
}

func (t *training) step(ctx context.Context, number int) (Step, error) {
	start := time.Now()
	groups, err := t.gatherGroups(ctx, func(ctx context.Context) ([]Group, error) { return t.sample(ctx, number) })
	if err != nil {
		return Step{}, err
	}
	// What ends the run may have ended the graders too, and their failures are not this step's rewards.
	if err := ctx.Err(); err != nil {
		return Step{}, err
	}
	setAdvantages(groups, t.Objective)
	step := Step{
		Number:       number,
		Steps:        t.plan.Steps(),
		Epoch:        t.plan.Epoch(number),
		Groups:       groups,
		Summary:      Summarize(groups),
		LearningRate: t.plan.Optimizer(number).LearningRate,
		Sampling:     time.Since(start),
	}
	step.Staleness = measureStaleness(groups, step.version())
	err = t.learn(ctx, &step)
	step.Duration = time.Since(start)
	return step, err
}

func (t *training) sample(ctx context.Context, number int) ([]Group, error) {
	policy, err := t.learner.Policy(ctx)
	if err != nil {
		return nil, err
	}
	return t.pipeline.groups(ctx, &snapshot{Policy: policy, version: int32(number - 1), record: t.reuse})
}
