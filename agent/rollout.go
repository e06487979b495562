package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"lockstep/grpo"
)

// player is a task as a [grpo.Agent].
type player struct {
	agent *Agent
	task  Task
}

// rollout is one attempt at a task: a tree of trajectories. They use it while they hold the baton.
type rollout struct {
	*Agent
	attempt *grpo.Attempt
	playing context.Context // ends with the rollout's time, and with the run
	fail    func(error)     // ends the run
	baton   baton
	record  record
	running int // sub-agents
}

func (p player) Play(ctx context.Context, attempt *grpo.Attempt) (grpo.Episode, error) {
	a, task := p.agent, p.task
	if a.slots != nil {
		select {
		case a.slots <- struct{}{}:
			defer func() { <-a.slots }()
		case <-ctx.Done():
			return grpo.Episode{}, ctx.Err()
		}
	}
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	playing, clock := startClock(ctx, "the rollout", a.options.Timeout)
	defer clock.stop()

	r := &rollout{Agent: a, attempt: attempt, playing: playing, fail: fail}
	id := newID(attempt.Seed, attempt.Step, attempt.Group, attempt.Sample, task.ID)
	r.record = record{id: id, fail: fail, histories: map[string]*history{}}
	if a.folder != nil {
		if err := r.record.startFile(a.folder(attempt.Step), task.ID); err != nil {
			return grpo.Episode{}, fmt.Errorf("starting an event file: %w", err)
		}
	}
	task.MaxSteps = cmp.Or(a.options.MaxSteps, max(task.MaxSteps, 0), DefaultMaxSteps)
	root := r.newTrajectory(playing, nil, task)
	why := root.play(func(ctx context.Context) (Session, error) { return a.env.Reset(ctx, task) })
	if ctx.Err() != nil {
		return grpo.Episode{}, context.Cause(ctx)
	}
	episode := root.tree()
	if playing.Err() != nil && errors.Is(why, context.Cause(playing)) && !a.options.KeepTimedOut {
		episode.Grade = grpo.Grade{Total: math.NaN(), Errors: []error{why}}
	}
	return episode, nil
}
