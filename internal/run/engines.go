package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"lockstep/engine"
)

// Base is a frozen model: a folder or a hub name, and "nf4" or "" for how its weights are held.
type Base struct{ Name, Quantize string }

// Device plans and opens models on the device that the job's settings ask for.
type Device interface {
	Plan(ctx context.Context, b Base, l engine.Limits) (engine.MemoryPlan, error)
	Open(ctx context.Context, b Base, l engine.Limits) (*engine.Engine, io.Closer, error)
}

// DescribeMemory returns the memory plans that WithEngine would follow, or the service that it would use, or ""
// if the job has too many problems to tell. It downloads no weights.
func (j *Job) DescribeMemory(ctx context.Context, d Device) (string, error) {
	if j.layout == nil || j.plan == nil && j.trains() && !j.lacksTasks() {
		return "", nil
	}
	if j.isRemote() {
		return j.describeService(ctx)
	}
	if !j.teacherNeedsEngine() {
		plan, err := d.Plan(ctx, j.base(), j.limits())
		if err != nil {
			return "", j.inSettings(err, "model")
		}
		return plan.String(), nil
	}
	student, teacher, err := j.divideMemory(ctx, d)
	if err != nil {
		return "", err
	}
	return fmt.Sprintf("%s\nthe teacher's %s", student, teacher), nil
}

// WithEngine opens the model, and the teacher if there is one, for the length of use.
func (j *Job) WithEngine(ctx context.Context, d Device, use func(Engine) error) (err error) {
	if j.isRemote() {
		return j.withService(ctx, use)
	}
	limits, teacherLimits := j.limits(), j.teacherLimits()
	if j.teacherNeedsEngine() {
		student, teacher, err := j.divideMemory(ctx, d)
		if err != nil {
			return err
		}
		limits.Memory, teacherLimits.Memory = student.Total(), teacher.Total()
	}
	e, closer, err := d.Open(ctx, j.base(), limits)
	if err != nil {
		return j.inSettings(err, "model")
	}
	defer func() { err = errors.Join(err, closer.Close()) }()
	if j.teacher == nil {
		return use(localEngine{e, j})
	}
	host := e
	if j.teacherNeedsEngine() {
		var teacherCloser io.Closer
		if host, teacherCloser, err = d.Open(ctx, j.teacherBase(), teacherLimits); err != nil {
			return fmt.Errorf("the teacher: %w", err)
		}
		defer func() { err = errors.Join(err, teacherCloser.Close()) }()
	}
	if j.teacher.policy, err = (localEngine{host, j}).policy(ctx, j.teacher.adapter); err != nil {
		return fmt.Errorf("the teacher: %w", err)
	}
	defer j.teacher.policy.Release()
	return use(localEngine{e, j})
}

// teacherNeedsEngine is false for a teacher that is only another adapter on the student's base.
func (j *Job) teacherNeedsEngine() bool {
	return j.teacher != nil && (!sameFolder(j.teacher.dir, j.modelDir) || j.Config.Teacher.Quantize != j.Config.Model.Quantize)
}

func (j *Job) base() Base        { return Base{j.Config.Model.Path, j.Config.Model.Quantize} }
func (j *Job) teacherBase() Base { return Base{j.teacher.name, j.Config.Teacher.Quantize} }

// divideMemory plans two engines within one budget. The teacher only scores, which takes little beyond its
// weights, so it gets less and less until the student fits beside it with a workspace at least as large.
func (j *Job) divideMemory(ctx context.Context, d Device) (student, teacher engine.MemoryPlan, err error) {
	limits, teacherLimits := j.limits(), j.teacherLimits()
	if teacher, err = d.Plan(ctx, j.teacherBase(), teacherLimits); err != nil {
		return student, teacher, fmt.Errorf("the teacher: %w", j.inSettings(err, "teacher"))
	}
	budget := teacher.Budget
	for {
		limits.Memory = max(budget-teacher.Total(), 1)
		student, err = d.Plan(ctx, j.base(), limits)
		if err == nil && (student.Total() < limits.Memory || student.Workspace >= teacher.Workspace) {
			return student, teacher, nil
		}
		teacherLimits.Memory = teacher.Total() - teacher.Workspace/4
		smaller, tooSmall := d.Plan(ctx, j.teacherBase(), teacherLimits)
		if tooSmall != nil {
			break
		}
		teacher = smaller
	}
	if err != nil {
		err = fmt.Errorf("beside a teacher that takes %.2f GiB, %w", float64(teacher.Total())/(1<<30), j.inSettings(err, "model"))
	}
	return student, teacher, err
}

// limits returns what the engine must have room for.
func (j *Job) limits() engine.Limits {
	limits := engine.Limits{
		Memory:    int(j.Config.Engine.Memory),
		Context:   j.context(),
		Sequences: 1,
		Rank:      j.layout.Config.Rank,
		Targets:   j.layout.Config.Targets,
		Head:      j.layout.AdaptsHead(),
		Inference: !j.trains(),
		Packing:   j.packing,
		Snapshots: 1, // a step releases its own before the next takes one
	}
	if j.loaded != nil && j.trains() {
		limits.Snapshots++ // the KL reference
	}
	if j.teacher != nil && !j.teacherNeedsEngine() {
		limits.Snapshots++
		limits.Rank = max(limits.Rank, j.teacherLimits().Rank)
		limits.Head = limits.Head || j.teacherLimits().Head
		if j.teacher.adapter != nil && !slices.Equal(limits.Targets, j.teacherLimits().Targets) {
			limits.Targets = nil
		}
	}
	switch {
	case j.test != nil:
		limits.Sequences = j.heldOut.rows.Len()
	case j.samples() && j.eval != nil:
		limits.Sequences = j.team.Most(j.heldOut.rows.Len()) * j.eval.mostSamples(j.Config)
	case j.samples():
		d := j.Config.Data
		// Config.Evals wait for room, because a plan that made more could split the micro-batches otherwise.
		limits.Sequences = max(j.openGroups()*d.GroupSize, j.team.Most(j.heldOut.rows.Len()))
		if j.staleness() > 0 {
			limits.Snapshots++ // turns that have begun keep the one before, and evaluations come while others sample
			break              // nothing is recorded for reuse
		}
		episodeTokens := j.maxTokens()
		if j.multiTurn() {
			episodeTokens = limits.Context
		}
		// Set with or without reuse, so that both have the same plan and train the same adapter.
		limits.StepTokens = j.team.Most(d.BatchSize) * (j.train.longest + d.GroupSize*episodeTokens)
	}
	return limits
}

func (j *Job) teacherLimits() engine.Limits {
	limits := engine.Limits{Memory: int(j.Config.Engine.Memory), Context: j.context(), Sequences: 1, Rank: 1, Inference: true}
	if j.teacher != nil && j.teacher.adapter != nil {
		limits.Rank = j.teacher.adapter.Layout.Config.Rank
		limits.Targets = j.teacher.adapter.Layout.Config.Targets
		limits.Head = j.teacher.adapter.Layout.AdaptsHead()
	}
	return limits
}
