package numbersearch

import (
	"context"
	"errors"
	"fmt"

	"lockstep/agent"
	"lockstep/internal/envs"
)

const (
	maxNumber = 1_000_000_000 // in magnitude
	maxTasks  = 1_000_000
)

// plugin holds env.options.
type plugin struct {
	Low        int    `json:"low"`
	High       int    `json:"high"`
	MaxSteps   int    `json:"max_steps"` // 0 gives each task what bisection may need
	TrainTasks int    `json:"train_tasks"`
	EvalTasks  int    `json:"eval_tasks"`
	Seed       uint64 `json:"seed"`
}

// Open checks the options, whose defaults are the sizes that Platoon's scripts use.
func Open(_ context.Context, o envs.Options) (envs.Plugin, error) {
	p := &plugin{High: 1024, TrainTasks: 1000, EvalTasks: 100, Seed: 42}
	if err := o.Decode(p); err != nil {
		return nil, err
	}
	switch {
	case p.Low >= p.High:
		return nil, fmt.Errorf("env.options.low is %d and env.options.high is %d: make high the larger", p.Low, p.High)
	case p.Low < -maxNumber || p.High > maxNumber:
		return nil, fmt.Errorf("env.options.low and env.options.high must be from %d to %d", -maxNumber, maxNumber)
	case p.MaxSteps < 0:
		return nil, errors.New("env.options.max_steps is negative: make it at least 1, or leave it out")
	case p.TrainTasks < 1 || p.TrainTasks > maxTasks:
		return nil, fmt.Errorf("env.options.train_tasks is %d: make it from 1 to %d", p.TrainTasks, maxTasks)
	case p.EvalTasks < 0 || p.EvalTasks > maxTasks:
		return nil, fmt.Errorf("env.options.eval_tasks is %d: make it from 0 to %d", p.EvalTasks, maxTasks)
	}
	return p, nil
}

func (*plugin) Defaults() envs.Defaults { return envs.Defaults{Actions: "code"} }

func (*plugin) Close() error { return nil }

func (*plugin) Reset(_ context.Context, t agent.Task) (agent.Session, error) {
	z, err := puzzleOf(t)
	if err != nil {
		return nil, err
	}
	return &session{target: z.target}, nil
}
