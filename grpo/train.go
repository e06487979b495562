package grpo

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"lockstep/engine"
	"lockstep/internal/schedule"
)

// Step reports one finished step.
type Step struct {
	Number, Steps int // this one, from 1, and the length of the run
	Epoch         int // from 1
	Groups        []Group
	Summary

	LearningRate float64
	Loss         float64 // the mean over the step's updates
	GradNorm     float64 // before clipping; the mean over the step's updates
	KL           float64 // from the reference, per token; NaN if it was not computed
	// LogprobGap is the largest difference between the sampler's and the trainer's logprob of a token,
	// under equal weights. Lockstep's engine makes it 0. It is NaN in a step that did not compute both.
	LogprobGap float64
	Reused     float64 // the share of the first update's forward pass that was the sampler's

	Duration time.Duration
	Sampling time.Duration // the part of Duration spent sampling and grading
}

// Train runs GRPO on the problems. It calls report, if that is not nil, after each step; an error from
// report ends the run and is returned.
//
// If ctx is cancelled, Train returns its error, and the learner has the weights of the last step that
// was reported.
func Train(ctx context.Context, l Learner, format Chat, problems Problems, c Config, report func(Step) error) error {
	plan, err := schedule.New(schedule.Config(c.Schedule), problems.Len())
	if err := errors.Join(err, c.check(), checkProblems(problems, c.Teacher == nil)); err != nil {
		return err
	}
	if c.Reference == nil {
		c.Reference = l.Base()
		defer c.Reference.Release()
	}
	t := training{Config: c, reuse: c.CheckEvery > 0, learner: l, chat: format, problems: problems, plan: plan}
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
	chat     Chat
	problems Problems
	plan     *schedule.Plan
	reuse    bool
}

func (t *training) step(ctx context.Context, number int) (Step, error) {
	start := time.Now()
	groups, err := t.sample(ctx, number)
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
		KL:           math.NaN(),
		Sampling:     time.Since(start),
	}
	err = t.learn(ctx, &step)
	step.Duration = time.Since(start)
	return step, err
}

func (t *training) sample(ctx context.Context, number int) ([]Group, error) {
	policy, err := t.learner.Policy(ctx)
	if err != nil {
		return nil, err
	}
	defer policy.Release()
	r := roller{Rollout: t.Rollout, policy: policy, chat: t.chat, problems: t.problems, seed: t.Seed, step: number, record: t.reuse}
	r.needGrades = t.Teacher == nil
	return r.groups(ctx, t.plan.Batch(number))
}

// learn takes the step's optimizer steps and fills in what they measured.
func (t *training) learn(ctx context.Context, step *Step) (err error) {
	b := newBatch(step.Groups, t.Config)
	step.LogprobGap = math.NaN()
	if len(b.data) == 0 && !t.reuse || t.reuse && (step.Number == 1 || step.Number%t.CheckEvery == 0) {
		if err := t.probeGap(ctx, step); err != nil {
			return err
		}
	}
	for i := range b.data {
		b.data[i].Fresh = !t.reuse
	}
	if len(b.data) > 0 && t.KLPenalty > 0 {
		if b.reference, err = t.Reference.Score(ctx, b.data); err != nil {
			return err
		}
		step.KL = b.meanKL()
	}
	for update := range t.UpdatesPerBatch {
		if len(b.data) > 0 {
			result, err := t.forwardBackward(ctx, b, update)
			if err != nil {
				return err
			}
			if update == 0 {
				step.Reused = float64(result.Reused) / float64(max(result.Rows, 1))
				t.noteGap(step, b.gap(result.Logprobs), result.Reused == 0)
			}
			step.Loss += result.Loss / float64(t.UpdatesPerBatch)
		}
		// From here on the weights change, so the step is seen through to its report.
		ctx = context.WithoutCancel(ctx)
		// An empty batch still steps, as a zero gradient does: momentum and weight decay go on.
		stats, err := t.learner.OptimStep(ctx, t.plan.Optimizer(step.Number))
		if err != nil {
			return err
		}
		step.GradNorm += stats.GradNorm / float64(t.UpdatesPerBatch)
	}
	return nil
}

func (t *training) forwardBackward(ctx context.Context, b *batch, update int) (engine.Result, error) {
	if l, ok := t.learner.(onPolicyLearner); ok && update == 0 {
		return l.ForwardBackwardExpecting(ctx, b.data, b.sampled, b.loss(t.Objective))
	}
	return t.learner.ForwardBackward(ctx, b.data, b.loss(t.Objective))
}

// probeGap compares sampler and trainer on one group, with a forward pass of the trainer's own.
func (t *training) probeGap(ctx context.Context, step *Step) error {
	var probe batch
	for i := 0; i < len(step.Groups) && len(probe.data) == 0; i++ {
		for _, episode := range step.Groups[i].Episodes {
			probe.add(episode, 0, t.Config)
		}
	}
	if len(probe.data) == 0 {
		return nil
	}
	result, err := t.learner.ForwardBackward(ctx, probe.data, nil)
	if err == nil {
		t.noteGap(step, probe.gap(result.Logprobs), true)
	}
	return err
}

// noteGap records a comparison. One that is not independent proves nothing unless it finds a gap.
func (t *training) noteGap(step *Step, gap float64, independent bool) {
	if gap != 0 {
		t.reuse = false
	}
	if (independent || gap != 0) && !(step.LogprobGap >= gap) {
		step.LogprobGap = gap
	}
}
