package harness

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"lockstep/internal/mcp"
	"lockstep/internal/project"
	"lockstep/internal/reward"
	"lockstep/internal/worker"
	"lockstep/model/chat"
)

// Episode is one rollout's use of its row's tools and rewards. One goroutine uses it at a time.
type Episode struct {
	harness *Harness
	row     *project.Row
	room    room
	broken  error                      // the first failure that was not the model's
	values  map[string]json.RawMessage // what tools returned, by the text that it became; for env.py only
}

// Start begins an episode, which must be closed. Its sandbox opens at first use.
func (h *Harness) Start(row *project.Row) *Episode {
	return &Episode{harness: h, row: row, room: room{harness: h, site: h.sites[h.imageOf(row)], row: row}}
}

// Close ends the episode's sandbox, if it has one, and so lets another episode open its own.
func (e *Episode) Close() { e.room.close() }

// Call runs a tool and returns the text for the model. The text of an error is for the model too.
func (e *Episode) Call(ctx context.Context, name string, arguments json.RawMessage) (string, error) {
	limit := e.harness.project.Config.Rollout.MaxToolChars
	value, err := e.call(ctx, name, arguments)
	var text string
	if err == nil {
		text, err = textOf(value)
	}
	if err != nil {
		text = e.note(err).Error()
		if failure, inCode := errors.AsType[*worker.Failure](err); inCode {
			text = failure.Text // without this machine's paths, and the advice for the user
		}
		return "", reworded{cut(e.harness.secrets.InErrors.Blank(text), limit), err}
	}
	if blanked := e.harness.secrets.inResults.Blank(text); blanked != text {
		text, value = blanked, quote(blanked)
	}
	if e.harness.legacy() {
		if e.values == nil {
			e.values = map[string]json.RawMessage{}
		}
		e.values[text] = value
	}
	return cut(text, limit), nil
}

func (e *Episode) call(ctx context.Context, name string, arguments json.RawMessage) (json.RawMessage, error) {
	offered := e.harness.offer(e.row).tools
	t, found := find(offered, name)
	if arguments = bytes.TrimSpace(arguments); len(arguments) == 0 {
		arguments = json.RawMessage("{}")
	}
	switch {
	case e.broken != nil:
		return nil, e.broken
	case len(offered) == 0:
		return nil, fmt.Errorf("there is no tool %.60q: no tools are available", name)
	case !found:
		return nil, fmt.Errorf("there is no tool %.60q: the tools are %s", name, strings.Join(namesOf(offered), ", "))
	case arguments[0] != '{' || !json.Valid(arguments):
		return nil, fmt.Errorf("the arguments of %s must be a JSON object", name)
	case t.server != nil:
		return e.callServer(ctx, t, arguments)
	}
	pool, err := e.poolFor(ctx, t.sandbox)
	if err != nil {
		return nil, err
	}
	return pool.CallTool(ctx, worker.ToolCall{Name: name, Arguments: arguments, Metadata: e.row.Metadata})
}

func (e *Episode) callServer(ctx context.Context, t tool, arguments json.RawMessage) (json.RawMessage, error) {
	client := t.server.client
	if t.server.inside(e.room.site.image) {
		var err error
		if client, err = e.room.client(ctx, t.server); err != nil {
			return nil, outage{err}
		}
	}
	limit := cmp.Or(e.harness.project.Config.Rollout.ToolTimeout, time.Minute)
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("the tool %s timed out after %v", t.name, limit))
	defer cancel()
	text, err := client.Call(ctx, t.name, arguments)
	return quote(text), err
}

func (e *Episode) poolFor(ctx context.Context, sandboxed bool) (*worker.Pool, error) {
	if sandboxed {
		pool, err := e.room.workers(ctx)
		if err != nil {
			return nil, outage{err}
		}
		return pool, nil
	}
	if e.harness.code.pool == nil {
		return nil, outage{errNotRunning}
	}
	return e.harness.code.pool, nil
}

var errNotRunning = errors.New("the project was only checked, and its code is not running")

// An outage is a failure of what a function runs on.
type outage struct{ error }

func (o outage) Unwrap() error { return o.error }

// note remembers an error that the model is not to blame for, and returns it.
func (e *Episode) note(err error) error {
	_, isOutage := errors.AsType[outage](err)
	if e.broken == nil && (isOutage || errors.Is(err, mcp.ErrUnavailable) || errors.Is(err, worker.ErrUnavailable)) {
		e.broken = err
	}
	return err
}

// Score applies the row's rewards, in its order, to the whole conversation. Outside rl it applies none,
// and the total is 0 unless the episode is unscored.
func (e *Episode) Score(ctx context.Context, messages []chat.Message) reward.Result {
	h, names := e.harness, e.harness.rewardsOf(e.row)
	result := reward.Result{Values: make(map[string]float64, len(names))}
	if h.legacy() {
		messages = e.asText(messages)
	}
	for _, name := range names {
		result.Values[name] = math.NaN()
		if e.broken != nil {
			continue
		}
		value, err := e.apply(ctx, name, messages)
		if e.note(err) == nil {
			result.Values[name] = value
		} else if e.broken == nil {
			result.Errors = append(result.Errors, h.secrets.Redact(fmt.Errorf("reward %s on %s: %w", name, e.row.Position(), err)))
		}
	}
	result.Total = reward.Total(names, result.Values, func(name string) bool { return h.code.rewards.byName[name].Precondition })
	if e.broken != nil {
		result.Total = math.NaN()
		result.Errors = append(result.Errors, h.secrets.Redact(fmt.Errorf("an episode of %s is unscored: %w", e.row.Position(), e.broken)))
	}
	return result
}

func (e *Episode) apply(ctx context.Context, name string, messages []chat.Message) (float64, error) {
	f, defined := e.harness.code.rewards.byName[name]
	if !defined {
		grade, err := reward.NewGrader(name, e.row.Metadata)
		if err != nil {
			return 0, err
		}
		return grade(reward.LastReply(messages)), nil
	}
	encoded, err := json.Marshal(messages)
	if err != nil {
		return 0, err
	}
	pool, err := e.poolFor(ctx, f.Sandbox)
	if err != nil {
		return 0, err
	}
	return pool.Call(ctx, worker.Call{Name: name, Messages: encoded, Metadata: e.row.Metadata, Variables: e.row.Variables})
}
