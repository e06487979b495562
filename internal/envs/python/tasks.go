package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"lockstep/agent"
	"lockstep/internal/envs"
)

// Tasks returns none, and no error, for a class that was only parsed and may have some.
func (p *plugin) Tasks(ctx context.Context) (train, heldOut []agent.Task, err error) {
	if !p.has("tasks") {
		return nil, nil, fmt.Errorf("%s has no tasks: set data.train_file, or add def tasks(self, split)", p.name)
	}
	if p.workers == nil {
		return nil, nil, nil
	}
	err = p.withInstance(ctx, func(ctx context.Context, s *session) (err error) {
		if train, err = s.tasks(ctx, "train"); err != nil {
			return err
		}
		if len(train) == 0 {
			return fmt.Errorf(`%s: tasks("train") gave no task: return a list of dicts`, p.name)
		}
		heldOut, err = s.tasks(ctx, "eval")
		return err
	})
	return train, heldOut, p.secrets.Redact(err)
}

func (s *session) tasks(ctx context.Context, split string) (tasks []agent.Task, err error) {
	if err := s.call(ctx, nil, "tasks", s.number, split); err != nil {
		return nil, err
	}
	for {
		var rows []json.RawMessage
		if err := s.call(ctx, &rows, "more_tasks"); err != nil || len(rows) == 0 {
			return tasks, err
		}
		for _, row := range rows {
			task, err := s.plugin.ReadTask(row)
			if err != nil {
				return nil, fmt.Errorf("%s: tasks(%q)[%d]: %w", s.plugin.name, split, len(tasks), err)
			}
			if task.ID == "" {
				task.ID = fmt.Sprintf("%s.%d", split, len(tasks))
			}
			tasks = append(tasks, task)
		}
	}
}

// ReadTask moves a row's own columns into misc, whose keys take precedence.
func (p *plugin) ReadTask(record json.RawMessage) (agent.Task, error) {
	task, err := envs.ReadTask(record)
	if err != nil {
		return task, err
	}
	var misc map[string]json.RawMessage
	if json.Unmarshal(record, &misc) != nil || misc == nil {
		return task, errors.New("a row must be an object")
	}
	for key := range misc {
		if slices.Contains([]string{"id", "goal", "max_steps", "misc", "fork_strategy"}, key) {
			delete(misc, key)
		}
	}
	if len(misc) == 0 {
		return task, nil
	}
	if err := envs.ReadMisc(task, &misc); err != nil {
		return task, err
	}
	task.Misc, err = json.Marshal(misc)
	return task, err
}
