package agent_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"lockstep/agent"
	"lockstep/grpo"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

// world is an environment whose sessions share a counter, without a lock. Finishing with "ok" earns 1, and
// finishing with the name of a fault brings that about. Each step also earns perStep.
type world struct {
	perStep float64
	delay   func()
	open    atomic.Int32
	actions []agent.Action // of the roots, if the test plays one at a time
}

type session struct {
	world   *world
	counter *int
	root    bool
}

func (w *world) Reset(_ context.Context, t agent.Task) (agent.Session, error) {
	if t.Goal == "unplayable" {
		return nil, errors.New("no such level")
	}
	w.open.Add(1)
	return &session{w, new(0), true}, nil
}

func (s *session) Offer() agent.Offer {
	return agent.Offer{
		Instructions: "Be brief.",
		Observation:  "The counter is 0.",
		Functions: []agent.Function{
			{Name: "add", Doc: "Add to the counter.", Call: s.add, Params: []agent.Param{
				{Name: "n", Schema: json.RawMessage(`{"type":"integer"}`)}, {Name: "times", Default: json.RawMessage("1")}}},
			{Name: "fail", Call: func(ctx context.Context, arguments json.RawMessage) (any, error) {
				var a struct{ How string }
				_ = json.Unmarshal(arguments, &a)
				return nil, fail(ctx, a.How)
			}, Params: []agent.Param{{Name: "how"}}},
		},
		Subagents: &agent.Subagents{Fork: s.fork},
	}
}

func fail(ctx context.Context, how string) error {
	switch how {
	case "error":
		return errors.New("out of order")
	case "panic":
		panic("boom")
	case "hang":
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}

func (s *session) add(_ context.Context, arguments json.RawMessage) (any, error) {
	var a struct{ N, Times int }
	if err := json.Unmarshal(arguments, &a); err != nil {
		return nil, err
	}
	if s.world.delay != nil {
		s.world.delay()
	}
	*s.counter += a.N * a.Times
	return *s.counter, nil
}

func (s *session) fork(_ context.Context, arguments json.RawMessage) (agent.Task, agent.Session, error) {
	var task agent.Task
	if err := json.Unmarshal(arguments, &task); err != nil {
		return task, nil, err
	}
	s.world.open.Add(1)
	return task, &session{s.world, s.counter, false}, nil
}

func (s *session) Step(ctx context.Context, a agent.Action) (agent.Outcome, error) {
	if s.root {
		s.world.actions = append(s.world.actions, a)
	}
	o := agent.Outcome{Rewards: map[string]float64{"success": 0, "step": s.world.perStep}}
	switch {
	case a.Message == "ok":
		o.Rewards["success"] = 1
	case a.Message == "nan":
		o.Rewards["success"] = math.NaN()
	case a.Text == "look":
		o.Observation = "A door."
	case a.Text == "leave":
		o.Done, o.Message, o.Rewards["success"] = true, "Out.", 1
	}
	return o, fail(ctx, a.Message)
}

func (s *session) Close() { s.world.open.Add(-1) }

// script has the replies for each goal. The last is repeated.
type script map[string][]string

func (s script) reply(_ context.Context, conversation []chat.Message) (string, error) {
	goal, _, _ := strings.Cut(conversation[1].Content, "\n")
	turn := len(contents(conversation, "assistant")) + strings.Count(conversation[1].Content, "\nYour step ")
	return s[goal][min(turn, len(s[goal])-1)], nil
}

func contents(messages []chat.Message, role string) []string {
	var texts []string
	for _, m := range messages {
		if m.Role == role {
			texts = append(texts, m.Content)
		}
	}
	return texts
}

func cell(code string) string { return "<python>\n" + code + "\n</python>" }

func call(name, arguments string) string { return scripted.ToolCall(name, json.RawMessage(arguments)) }

func launch(goal string, steps int) string {
	return call("launch_subagent", fmt.Sprintf(`{"goal":%q,"max_steps":%d}`, goal, steps))
}

func finish(message string) string { return call("finish", fmt.Sprintf(`{"message":%q}`, message)) }

var (
	addOne   = call("add", `{"n":1}`)
	tools    = agent.Options{Actions: "tools"}
	rootTask = agent.Task{ID: "task", Goal: "root", MaxSteps: 20}
)

func newAgent(t *testing.T, w *world, o agent.Options) *agent.Agent {
	t.Helper()
	t.Setenv("LOCKSTEP_STATE_DIR", t.TempDir())
	a, err := agent.New(t.Context(), w, o)
	check(t, err)
	t.Cleanup(func() { equal(t, "sessions left open", w.open.Load(), 0) })
	return a
}

func playWith(t *testing.T, a *agent.Agent, task agent.Task, reply func(context.Context, []chat.Message) (string, error)) grpo.Episode {
	t.Helper()
	e, err := scripted.Model{Reply: reply}.Play(t.Context(), a.Problem(task), grpo.Rollout{})
	check(t, err)
	return e
}

func play(t *testing.T, w *world, o agent.Options, s script) grpo.Episode {
	t.Helper()
	return playWith(t, newAgent(t, w, o), rootTask, s.reply)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %#v, want %#v", what, got, want)
	}
}

func same(t *testing.T, what string, got []string, want ...string) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s:\ngot  %q\nwant %q", what, got, want)
	}
}

func contains(t *testing.T, text, part string) {
	t.Helper()
	if !strings.Contains(text, part) {
		t.Errorf("%q lacks %q", text, part)
	}
}

// trainedText returns the sampled bytes that carry a loss.
func trainedText(e grpo.Episode) string {
	var tokens []int32
	for _, s := range e.Sequences {
		for i, token := range s.Tokens {
			if s.Mask[i] && (s.Untrained == nil || !s.Untrained[i]) {
				tokens = append(tokens, token)
			}
		}
	}
	return scripted.Chat{}.Reply(tokens).Content
}
