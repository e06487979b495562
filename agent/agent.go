package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"lockstep/grpo"
	"lockstep/internal/sandbox"
)

// Limits on one rollout.
const (
	DefaultMaxSteps = 50  // the budget, if neither the task nor the options have one
	MaxDepth        = 16  // levels of sub-agents below the root
	MaxSubagents    = 256 // launched in all
	MaxRunning      = 32  // sub-agents that have been launched and have not ended
)

// The values of Options.Actions and Options.History.
const (
	actCode, actTools, actText  = "code", "tools", "text"
	historyTurns, historySingle = "turns", "single"
)

// Options say how episodes are played.
type Options struct {
	// Actions is "code" (the default) for Python in a sandbox, "tools" for the model's own tool calls, or "text"
	// for replies that only [Session.Step] reads.
	Actions   string
	Reasoning bool // with code, ask for a <thought> first
	// History is "turns" (the default) for one growing conversation, or "single" for a new prompt at each step,
	// with all earlier steps in its one user message.
	History  string
	MaxSteps int // if positive, it replaces the task's

	// StepTimeout bounds each reply, each action apart from waiting for sub-agents, and each call of Reset and
	// Step. Timeout bounds a rollout, from when it has a place in the sandbox. 0 means none.
	StepTimeout, Timeout time.Duration
	KeepTimedOut         bool // a rollout that passes Timeout keeps its rewards; otherwise it is unscored
	FilterErrors         bool // in a trajectory with a reward of 1 or more, steps with an error carry no loss
	Sandbox              Sandbox
}

// Sandbox says where the model's code runs.
type Sandbox struct {
	Backend string // "auto" (the default) or "bubblewrap"; "none" runs the code unconfined
	Python  string // the interpreter; "" is the system's python3
	Project string // a folder that the code must not see; "" is the working folder
	Memory  int64  // bytes for one trajectory; 0 is 2 GiB
	MaxOpen int    // rollouts at once; 0 is 8 for each core
}

// Limits replace those of [Options]. A field that is 0 changes nothing.
type Limits struct {
	MaxSteps             int
	StepTimeout, Timeout time.Duration
}

// Agent plays an environment's tasks. It is safe for concurrent use, and holds nothing that needs closing.
type Agent struct {
	env     Env
	options Options
	boxes   *sandbox.Provider // with code actions, as is slots
	slots   chan struct{}
	folder  func(step int) string
}

// New returns an agent for env. With code actions, it refuses if there is no sandbox.
func New(ctx context.Context, env Env, o Options) (*Agent, error) {
	o.Actions, o.History = cmp.Or(o.Actions, actCode), cmp.Or(o.History, historyTurns)
	switch {
	case env == nil:
		return nil, errors.New("an agent needs an environment")
	case o.Actions != actCode && o.Actions != actTools && o.Actions != actText:
		return nil, fmt.Errorf("actions is %q: use code, tools or text", o.Actions)
	case o.History != historyTurns && o.History != historySingle:
		return nil, fmt.Errorf("history is %q: use turns or single", o.History)
	case o.MaxSteps < 0 || o.StepTimeout < 0 || o.Timeout < 0 || o.Sandbox.MaxOpen < 0 || o.Sandbox.Memory < 0:
		return nil, errors.New("an agent's limits and timeouts cannot be negative")
	}
	a := &Agent{env: env, options: o}
	if o.Actions != actCode {
		return a, nil
	}
	s := o.Sandbox
	var err error
	a.boxes, err = sandbox.Choose(ctx, sandbox.Options{Backend: s.Backend, Memory: s.Memory, Project: s.Project, Python: s.Python}, "")
	if err != nil {
		return nil, fmt.Errorf("code actions need a sandbox, which tools actions do not: %w", err)
	}
	trial, err := openPython(ctx, a.boxes, nil, 0)
	if err != nil {
		return nil, err
	}
	trial.close()
	a.slots = make(chan struct{}, cmp.Or(s.MaxOpen, 8*runtime.GOMAXPROCS(0)))
	return a, nil
}

// With returns an agent with other limits, as for an evaluation. The two share Sandbox.MaxOpen.
func (a *Agent) With(l Limits) *Agent {
	b := *a
	b.options.MaxSteps = cmp.Or(l.MaxSteps, a.options.MaxSteps)
	b.options.StepTimeout = cmp.Or(l.StepTimeout, a.options.StepTimeout)
	b.options.Timeout = cmp.Or(l.Timeout, a.options.Timeout)
	return &b
}

// WithEvents returns an agent that writes a file of Platoon's events for each rollout, as they happen. folder
// is given [grpo.Attempt.Step], concurrently, and what it names is created. A failure to write ends the run.
func (a *Agent) WithEvents(folder func(step int) string) *Agent {
	b := *a
	b.folder = folder
	return &b
}

// Problem returns a task as a problem for [grpo.Train] and [grpo.Evaluate].
func (a *Agent) Problem(t Task) grpo.Problem {
	return grpo.Problem{Name: t.ID, Agent: player{a, t}}
}
