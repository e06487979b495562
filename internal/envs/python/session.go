package python

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"lockstep/agent"
	"lockstep/internal/worker"
)

// A rollout is what a root's session shares with those of its sub-agents.
type rollout struct {
	plugin    *plugin
	seat      *worker.Seat
	instances int
}

// A session is one instance of the class. The root's has the number 0.
type session struct {
	*rollout
	number int
	task   agent.Task
	offer  agent.Offer
	played bool // reset has returned
}

func (p *plugin) create(ctx context.Context) (*session, error) {
	if p.workers == nil {
		return nil, fmt.Errorf("%s has only been checked, and cannot be played", p.name)
	}
	seat, err := p.workers.Seat(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{rollout: &rollout{plugin: p, seat: seat}}
	if err := s.call(ctx, nil, "create", s.number); err != nil {
		seat.Leave()
		return nil, err
	}
	return s, nil
}

func (p *plugin) Reset(ctx context.Context, t agent.Task) (agent.Session, error) {
	s, err := p.create(ctx)
	if err == nil {
		err = s.reset(ctx, t)
	}
	if err != nil {
		return nil, p.report(err)
	}
	return s, nil
}

// reset closes the session if it fails.
func (s *session) reset(ctx context.Context, t agent.Task) error {
	if err := s.call(ctx, &s.offer, "reset", s.number, taskFields(t)); err != nil {
		s.Close()
		return err
	}
	s.task, s.played = t, true
	for _, f := range s.plugin.Functions {
		call := func(ctx context.Context, arguments json.RawMessage) (any, error) {
			var result json.RawMessage
			err := s.call(ctx, &result, "call", s.number, f.Name, arguments)
			return result, s.plugin.forModel(err)
		}
		s.offer.Functions = append(s.offer.Functions, agent.Function{Name: f.Name, Doc: f.Doc, Params: f.Params, Call: call})
	}
	if s.plugin.has("fork") {
		s.offer.Subagents = &agent.Subagents{Fork: s.fork}
	}
	return nil
}

// taskFields leaves no field out, so that Python can read each without asking whether it is there.
func taskFields(t agent.Task) map[string]any {
	if len(t.Misc) == 0 {
		t.Misc = json.RawMessage("{}")
	}
	return map[string]any{"id": t.ID, "goal": t.Goal, "max_steps": cmp.Or(t.MaxSteps, agent.DefaultMaxSteps), "misc": t.Misc}
}

func (s *session) Offer() agent.Offer { return s.offer }

func (s *session) Step(ctx context.Context, a agent.Action) (outcome agent.Outcome, err error) {
	children := []map[string]any{}
	for _, child := range a.Children {
		if child.Rewards == nil {
			child.Rewards = map[string]float64{}
		}
		children = append(children, map[string]any{"rewards": child.Rewards, "message": child.Message})
	}
	err = s.call(ctx, &outcome, "step", s.number, map[string]any{
		"text": a.Text, "thought": a.Thought, "code": a.Code, "output": a.Output, "error": a.Error,
		"finished": a.Finished, "message": a.Message, "last": a.Last, "children": children,
	})
	return outcome, s.plugin.report(err)
}

func (s *session) fork(ctx context.Context, arguments json.RawMessage) (agent.Task, agent.Session, error) {
	var asked agent.Task
	if json.Unmarshal(arguments, &asked) != nil || asked.MaxSteps < 1 {
		return agent.Task{}, nil, errors.New("goal must be a string, and max_steps a whole number above 0")
	}
	s.instances++
	child := &session{rollout: s.rollout, number: s.instances}
	t := agent.Task{ID: fmt.Sprintf("%s.%d", s.task.ID, child.number), Goal: asked.Goal, MaxSteps: asked.MaxSteps, Misc: s.task.Misc}
	err := s.call(ctx, nil, "fork", child.number, s.number, taskFields(t))
	if err == nil {
		err = child.reset(ctx, t)
	}
	if err != nil {
		_ = s.plugin.report(err)
		return agent.Task{}, nil, s.plugin.forModel(err)
	}
	return t, child, nil
}

func (s *session) Close() {
	ctx, cancel := context.WithTimeoutCause(context.Background(), closeTimeout, fmt.Errorf("close timed out after %v", closeTimeout))
	defer cancel()
	// Before reset, close may well miss what that would have opened.
	if err := s.call(ctx, nil, "close", s.number); s.played && !errors.Is(err, worker.ErrUnavailable) {
		_ = s.plugin.report(err)
	}
	if s.number == 0 {
		s.seat.Leave()
	}
}

// call decodes an operation's result into result, unless that is nil.
func (r *rollout) call(ctx context.Context, result any, operation string, arguments ...any) error {
	value, err := r.seat.Call(ctx, operation, arguments...)
	if err != nil || result == nil {
		return err
	}
	return json.Unmarshal(r.plugin.secrets.InJSON(value), result)
}

// report prints the first failure at each line, which would otherwise show only as a poor reward. The error
// that it returns leaves out the project's folder, since a parent agent may read it.
func (p *plugin) report(err error) error {
	failure, ok := errors.AsType[*worker.Failure](err)
	if !ok {
		return p.secrets.Redact(err)
	}
	if !errors.Is(err, context.Canceled) {
		if _, printed := p.warned.LoadOrStore(failure.Position, true); !printed {
			_, _ = fmt.Fprintf(p.output, "warning: %v\n", p.secrets.Redact(err))
		}
	}
	short := *failure
	short.Position = strings.TrimPrefix(short.Position, filepath.Clean(p.dir)+"/")
	return p.secrets.Redact(&short)
}

// forModel leaves out where it happened.
func (p *plugin) forModel(err error) error {
	if failure, ok := errors.AsType[*worker.Failure](err); ok {
		err = errors.New(failure.Text)
	}
	return p.secrets.Redact(err)
}
