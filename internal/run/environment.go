package run

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"lockstep/agent"
	"lockstep/internal/envs"
	"lockstep/internal/project"
	"lockstep/internal/pyenv"
	"lockstep/model/chat"
)

const codeActions = "code"

// environment is the plugin that env.name chooses, and the agent that plays in it.
type environment struct {
	plugin  envs.Plugin
	agent   *agent.Agent
	options agent.Options
	reading sync.Mutex // rows are read on every core, and a plugin need not allow for that
	// unknownTasks is set if only the project's code could tell them, and that may not run.
	unknownTasks bool
}

func (j *Job) hasEnvironment() bool { return j.Config.Env.Name != "" }

// openEnvironment leaves j.env nil if the plugin cannot be opened.
func (j *Job) openEnvironment(ctx context.Context, p *project.Project, static bool) error {
	blame := func(err error) error {
		return fmt.Errorf("%s: the environment %s: %w", p.Position("env.name"), j.Config.Env.Name, err)
	}
	for _, file := range []string{"rewards.py", "tools.py"} {
		if _, err := os.Stat(filepath.Join(j.dir, file)); err == nil && !strings.Contains(j.Config.Env.Name, ":") {
			j.notify([]string{file + " is not read, as the environment gives the tools and rewards"})
		}
	}
	plugin, err := j.openPlugin(ctx, envs.Options{Dir: j.dir, Settings: j.Config.Env.Options, Static: static, Output: j.console})
	if err != nil {
		return blame(err)
	}
	j.env = &environment{plugin: plugin, options: j.agentOptions(plugin.Defaults())}
	if p.NeedsTasks() {
		train, heldOut, err := plugin.Tasks(ctx)
		if err != nil {
			return blame(err)
		}
		if j.env.unknownTasks = static && len(train) == 0; !j.env.unknownTasks {
			if err := j.useTasks(p, train, heldOut); err != nil {
				return err
			}
		}
	}
	if err := j.env.startAgent(ctx); err != nil {
		return blame(err)
	}
	return nil
}

func (e *environment) startAgent(ctx context.Context) (err error) {
	if box := &e.options.Sandbox; e.options.Actions == codeActions {
		if box.Python, err = pyenv.FindPython(box.Project); err != nil {
			return err
		}
	}
	e.agent, err = agent.New(ctx, e.plugin, e.options)
	return err
}

func (j *Job) useTasks(p *project.Project, train, heldOut []agent.Task) error {
	records := make([]json.RawMessage, 0, len(train)+len(heldOut))
	for _, task := range slices.Concat(train, heldOut) {
		record, err := json.Marshal(task)
		if err != nil {
			return fmt.Errorf("the task %.60q of %s: %w", task.ID, j.Config.Env.Name, err)
		}
		records = append(records, record)
	}
	given := len(p.Notices)
	err := p.UseTasks(records[:len(train)], records[len(train):])
	j.Config.Data = p.Config.Data
	j.notify(p.Notices[given:])
	return err
}

func (j *Job) agentOptions(d envs.Defaults) agent.Options {
	e, box := j.Config.Env, j.Config.Sandbox
	return agent.Options{
		Actions:      cmp.Or(e.Actions, d.Actions, codeActions),
		Reasoning:    *cmp.Or(e.Reasoning, &d.Reasoning),
		History:      e.History,
		MaxSteps:     e.MaxSteps,
		StepTimeout:  e.StepTimeout,
		Timeout:      j.Config.Rollout.Timeout,
		KeepTimedOut: d.KeepTimedOut,
		FilterErrors: *cmp.Or(e.FilterErrors, &d.FilterErrors),
		Sandbox:      agent.Sandbox{Backend: box.Backend, Project: j.dir, Memory: box.Memory, MaxOpen: box.MaxOpen},
	}
}

func (e *environment) close() error {
	if e == nil {
		return nil
	}
	return e.plugin.Close()
}

// task returns a row's. One without an id is named after its place, like "train.12".
func (e *environment) task(row *project.Row) (task agent.Task, err error) {
	if row.Generated {
		err = json.Unmarshal(row.Task, &task)
	} else {
		e.reading.Lock()
		task, err = e.plugin.ReadTask(row.Task)
		e.reading.Unlock()
	}
	if task.ID == "" {
		stem, _, _ := strings.Cut(filepath.Base(row.File), ".")
		task.ID = fmt.Sprint(stem, ".", row.Line)
	}
	return task, err
}

// goalRow stands for a task where lengths are measured. The rest of its prompt is known only once it is played.
func (e *environment) goalRow(row *project.Row) (*project.Row, error) {
	task, err := e.task(row)
	return &project.Row{Messages: []chat.Message{{Role: "user", Content: task.Goal}}}, err
}

// player returns the agent with an evaluation's limits, if it has any, or nil for a project without an environment.
// events names the folder of each step's event files, and may be nil.
func (j *Job) player(e project.Eval, events func(step int) string) *agent.Agent {
	if j.env == nil {
		return nil
	}
	a := j.env.agent.With(agent.Limits{MaxSteps: e.MaxSteps, StepTimeout: e.StepTimeout, Timeout: e.Timeout})
	if events != nil && j.Config.Env.Events {
		a = a.WithEvents(events)
	}
	return a
}

// promptLength returns how many of an episode's messages were there before the model's first turn.
func promptLength(row *project.Row, messages []chat.Message) int {
	if row.Task == nil {
		return len(row.Messages)
	}
	if first := slices.IndexFunc(messages, func(m chat.Message) bool { return m.Role == "assistant" }); first >= 0 {
		return first
	}
	return len(messages)
}
