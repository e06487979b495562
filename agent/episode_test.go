package agent_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"lockstep/agent"
	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

func TestToolCallsAreAnsweredInOrder(t *testing.T) {
	e := play(t, &world{perStep: 0.25}, tools, script{"root": {
		call("add", `{"n":2}`) + call("add", `{"times":3,"n":1}`),
		call("add", `{}`) + call("add", `{"n":1,"m":2}`) + call("sub", `{}`) + call("fail", `{"how":"error"}`) + "<tool_call>?",
		"ok",
	}})
	same(t, "results", contents(e.Messages, "tool"), "2", "5",
		"Error: add(n: int, times=1) needs the argument n", `Error: add(n: int, times=1) has no parameter "m"`,
		`Error: there is no function "sub"`, "Error: out of order", "Error: a call needs a name and an object of arguments")
	equal(t, "total", e.Total, 1.75)
	equal(t, "rewards", [2]float64{e.Rewards["success"], e.Rewards["step"]}, [2]float64{1, 0.75})
	equal(t, "counts", [4]int{e.Turns, e.ToolCalls, len(e.ToolErrors), len(e.Sequences)}, [4]int{3, 7, 5, 1})
	equal(t, "ending", [2]string{e.Message, e.Error}, [2]string{"ok", ""})
}

func TestAReplyThatWasCutOffDoesNotFinish(t *testing.T) {
	model := scripted.Model{Reply: script{"root": {"ok, and so on", "ok"}}.reply}
	e, err := model.Play(t.Context(), newAgent(t, &world{}, tools).Problem(rootTask), grpo.Rollout{MaxTokens: 4})
	check(t, err)
	equal(t, "turns", e.Turns, 2)
	equal(t, "total", e.Total, 1)
}

func TestTextActionsInBothHistories(t *testing.T) {
	const opening = "root\nThe counter is 0.\nStep budget: 20"
	s := script{"root": {"look", "wait", "leave"}}
	turns := play(t, &world{}, agent.Options{Actions: "text"}, s)
	same(t, "turns", contents(turns.Messages, "user"), opening, "A door.", "(no output)")
	equal(t, "message", turns.Message, "Out.")

	single := play(t, &world{}, agent.Options{Actions: "text", History: "single"}, s)
	const first = opening + "\n\nYour step 1:\nlook\nResult:\nA door."
	same(t, "single", contents(single.Messages, "user"), opening, first, first+"\n\nYour step 2:\nwait\nResult:\n(no output)")
	equal(t, "sequences", [2]int{len(turns.Sequences), len(single.Sequences)}, [2]int{1, 3})
	equal(t, "totals", turns.Total+single.Total, 2)
}

func TestAnEnvironmentDoesNotReadThinking(t *testing.T) {
	const reply = "<think>look</think>leave"
	folder := t.TempDir()
	a := newAgent(t, &world{}, agent.Options{Actions: "text"}).WithEvents(func(int) string { return folder })
	e := playWith(t, a, rootTask, script{"root": {reply}}.reply)
	equal(t, "total", e.Total, 1)
	equal(t, "training", trainedText(e), reply)
	contains(t, fmt.Sprint(readEvents(t, folder)), "text:"+reply)
}

func TestTheBudgetEndsAnEpisode(t *testing.T) {
	w := &world{}
	a := newAgent(t, w, agent.Options{Actions: "tools", MaxSteps: 3}).With(agent.Limits{MaxSteps: 2})
	e := playWith(t, a, rootTask, script{"root": {addOne}}.reply)
	equal(t, "turns", e.Turns, 2)
	equal(t, "last", [2]bool{w.actions[0].Last, w.actions[1].Last}, [2]bool{false, true})
	equal(t, "error", e.Error, "the step budget ran out")
	equal(t, "total", e.Total, 0)
	equal(t, "error after finishing in the last step", playWith(t, a, rootTask, script{"root": {addOne, "ok"}}.reply).Error, "")
}

func TestTheLoopGuardFinishesWithoutATurn(t *testing.T) {
	for period, wantTurns := range map[int]int{1: 4, 2: 8, 3: 12, 4: 20} {
		var replies []string
		for i := range 20 {
			replies = append(replies, call("add", `{"n":`+"1234"[i%period:][:1]+`}`))
		}
		w := &world{}
		e := play(t, w, tools, script{"root": replies})
		equal(t, "turns", e.Turns, wantTurns)
		equal(t, "finished by the guard", w.actions[len(w.actions)-1].Finished, period <= 3)
	}
}

func TestFilterErrorsUntrainsOnlyTheErrorsOfASuccess(t *testing.T) {
	bad := call("fail", `{"how":"error"}`)
	o := agent.Options{Actions: "tools", FilterErrors: true}
	equal(t, "success", trainedText(play(t, &world{}, o, script{"root": {addOne, bad, "ok"}})), addOne+"ok")
	equal(t, "failure", trainedText(play(t, &world{}, o, script{"root": {addOne, bad, "no"}})), addOne+bad+"no")
	equal(t, "unfiltered", trainedText(play(t, &world{}, tools, script{"root": {bad, "ok"}})), bad+"ok")
}

func TestAFaultyEnvironmentEndsOnlyItsTrajectory(t *testing.T) {
	for reply, why := range map[string]string{
		finish("error"):                 "the environment failed: out of order",
		finish("panic"):                 "the environment failed: panic: boom",
		finish("nan"):                   "not finite",
		finish("hang"):                  "the environment's step timed out after 1m0s",
		call("fail", `{"how":"panic"}`): "the environment failed: panic: boom",
		call("fail", `{"how":"hang"}`):  "the step timed out after 1m0s",
	} {
		synctest.Test(t, func(t *testing.T) {
			o := agent.Options{Actions: "tools", StepTimeout: time.Minute}
			e := play(t, &world{perStep: 0.25}, o, script{"root": {launch("child", 5), "ok"}, "child": {addOne, reply}})
			child := e.Children[0]
			contains(t, child.Error, why)
			equal(t, "the child's total", child.Total, 0.25)
			equal(t, "the child's training", trainedText(child), addOne+reply)
			contains(t, contents(e.Messages, "tool")[0], why)
			equal(t, "the parent's total", e.Total, 1.5)
		})
	}
}

func TestAFailedResetIsUnscored(t *testing.T) {
	e := playWith(t, newAgent(t, &world{}, tools), agent.Task{Goal: "unplayable"}, nil)
	equal(t, "unscored", math.IsNaN(e.Total), true)
	contains(t, errors.Join(e.Errors...).Error(), "no such level")
}

// mute is an environment that offers nothing.
type mute struct{ agent.Session }

func (m mute) Reset(context.Context, agent.Task) (agent.Session, error) { return m, nil }
func (mute) Offer() agent.Offer                                         { return agent.Offer{} }
func (mute) Close()                                                     {}

func TestATaskThatSaysNothingIsUnscored(t *testing.T) {
	a, err := agent.New(t.Context(), mute{}, tools)
	check(t, err)
	e := playWith(t, a, agent.Task{}, func(context.Context, []chat.Message) (string, error) { return "ok", nil })
	equal(t, "unscored", math.IsNaN(e.Total), true)
	contains(t, e.Error, "give the task a goal")
}

// failingAt is a model that follows s, but for the given turn of a goal.
func failingAt(s script, goal string, turn int, fail func(context.Context) error) func(context.Context, []chat.Message) (string, error) {
	return func(ctx context.Context, conversation []chat.Message) (string, error) {
		if strings.HasPrefix(conversation[1].Content, goal+"\n") && len(contents(conversation, "assistant")) == turn {
			return "", fail(ctx)
		}
		return s.reply(ctx, conversation)
	}
}

func TestAFullContextKeepsTheStepsSoFar(t *testing.T) {
	full := func(context.Context) error { return engine.ErrContextFull }
	e := playWith(t, newAgent(t, &world{perStep: 0.25}, tools), rootTask, failingAt(script{"root": {addOne}}, "root", 2, full))
	equal(t, "total", e.Total, 0.5)
	equal(t, "truncated", e.Truncated, true)
	equal(t, "training", trainedText(e), addOne+addOne)
}

func TestARolloutThatTimesOutIsDroppedUnlessKept(t *testing.T) {
	for _, keep := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			a := newAgent(t, &world{perStep: 0.25}, agent.Options{Actions: "tools", Timeout: time.Hour, KeepTimedOut: keep})
			s := script{"root": {addOne, launch("a", 5) + launch("b", 5)}, "a": {addOne}, "b": {addOne}}
			e := playWith(t, a, rootTask, failingAt(s, "a", 1, func(ctx context.Context) error { return fail(ctx, "hang") }))
			equal(t, "timed out", e.TimedOut, true)
			equal(t, "kept", e.Total == 0.25, keep)
			equal(t, "unscored", math.IsNaN(e.Total), !keep)
		})
	}
}

func TestAFailedDeviceOrCancellationEndsTheRun(t *testing.T) {
	s := script{"root": {launch("a", 5) + launch("b", 5)}, "a": {addOne}, "b": {addOne}}
	lost := errors.New("the device is lost")
	for _, want := range []error{lost, context.Canceled} {
		ctx, cancel := context.WithCancel(t.Context())
		model := scripted.Model{Reply: failingAt(s, "b", 1, func(context.Context) error {
			if !errors.Is(want, lost) {
				cancel()
			}
			return want
		})}
		if _, err := model.Play(ctx, newAgent(t, &world{}, tools).Problem(rootTask), grpo.Rollout{}); !errors.Is(err, want) {
			t.Errorf("got %v, want %v", err, want)
		}
		cancel()
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	for want, o := range map[string]agent.Options{
		"use code, tools or text": {Actions: "python"},
		"use turns or single":     {History: "all"},
		"negative":                {Timeout: -1},
		"need a sandbox":          {Sandbox: agent.Sandbox{Backend: "chroot"}},
	} {
		if _, err := agent.New(t.Context(), &world{}, o); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestWaitingForASlotIsNotCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{}
		w.delay = func() {
			time.Sleep(40 * time.Second)
			equal(t, "open sessions", w.open.Load(), 1)
		}
		a := newAgent(t, w, agent.Options{Actions: "tools", Timeout: time.Minute})
		a.LimitSlots(1)
		model := scripted.Model{Reply: script{"root": {addOne, "ok"}}.reply}
		problems := grpo.ProblemList{a.Problem(rootTask), a.With(agent.Limits{MaxSteps: 2}).Problem(rootTask)}
		groups, err := grpo.Evaluate(t.Context(), model, scripted.Chat{}, problems, grpo.Evaluation{})
		check(t, err)
		equal(t, "totals", groups[0].Episodes[0].Total+groups[1].Episodes[0].Total, 2)
	})
}
