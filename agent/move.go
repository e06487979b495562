package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/grpo"
	"lockstep/model/chat"
)

// The loop guard ends a trajectory whose latest steps are a cycle of up to loopPeriod, loopRepeats times over.
const (
	loopRepeats = 4
	loopPeriod  = 3
	loopMessage = "Stopped, because the same steps kept repeating."
)

// move is one turn of the model, and what came of carrying it out.
type move struct {
	*trajectory
	Action
	turn    grpo.Turn
	clock   *clock
	guarded bool // the loop guard made it, not the model

	calls      int
	callErrors []string
	results    []chat.Message // of tool calls
}

// act carries out the turn. An error ends the trajectory.
func (m *move) act() error {
	m.Text = chat.WithoutThinking(chat.Message{Role: "assistant", Content: m.turn.Text}).Content
	said := chat.WithoutThinking(m.turn.Message).Content
	var run func(context.Context) error
	switch m.options.Actions {
	case actText:
		return nil
	case actTools:
		if len(m.turn.Calls) == 0 {
			m.withoutCalls(strings.TrimSpace(said))
			return nil
		}
		m.Thought, run = strings.TrimSpace(said), m.runCalls
	case actCode:
		if m.Thought, m.Code = parseReply(said); m.Code == "" {
			m.Error = "no code: put it between " + codeOpen + " and " + codeClose
			return nil
		}
		if err := m.startPython(); err != nil {
			return err
		}
		run = m.runCell
	}
	var ctx context.Context
	ctx, m.clock = startClock(m.ctx, "the step", m.options.StepTimeout)
	defer m.clock.stop()
	err := run(ctx)
	if ctx.Err() != nil {
		err = context.Cause(ctx)
	}
	if err != nil {
		m.stopChildren()
	}
	return err
}

// giveUp finishes without asking the model.
func (m *move) giveUp() {
	m.guarded = true
	m.Action = Action{Code: fmt.Sprintf("%s(%q)", finishName, loopMessage), Finished: true, Message: loopMessage}
}

func repeats(steps []step) bool {
	same := func(a, b step) bool { return a.Code == b.Code }
	for period := 1; period <= loopPeriod && period*loopRepeats <= len(steps); period++ {
		latest := steps[len(steps)-period*loopRepeats:]
		if slices.EqualFunc(latest[period:], latest[:len(latest)-period], same) {
			return true
		}
	}
	return false
}

// Call runs finish or one of the environment's functions. The model reads the error.
func (m *move) Call(ctx context.Context, name string, arguments json.RawMessage) (result json.RawMessage, err error) {
	functions := m.functions()
	i := slices.IndexFunc(functions, func(f Function) bool { return f.Name == name })
	if i < 0 || name == launchName {
		return nil, fmt.Errorf("there is no function %q", name)
	}
	if arguments, err = functions[i].bind(arguments); err != nil {
		return nil, err
	}
	if name == finishName {
		var finish map[string]json.RawMessage
		if err := json.Unmarshal(arguments, &finish); err != nil {
			return nil, err
		}
		m.Finished, m.Message = true, plain(finish["message"])
		return finish["message"], nil
	}
	err = m.callEnvironment(ctx, func() error {
		value, err := functions[i].Call(ctx, arguments)
		if err == nil {
			result, err = encode(value)
		}
		return err
	})
	return result, err
}

// callEnvironment returns call's error, and ends the action if it panics.
func (m *move) callEnvironment(ctx context.Context, call func() error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	err := guard(call)
	if _, ok := errors.AsType[panicked](err); ok {
		m.clock.abort(environmentFailed(ctx, err))
	}
	return err
}

// recorded returns the step for the record, which adds the rewards.
func (m *move) recorded(o Outcome) step {
	s := step{Code: m.Code, Thought: m.Thought, Output: lines(m.Output, o.Observation), Error: m.Error}
	if m.options.Actions == actText {
		s.Thought = m.turn.Text // where the viewer shows it
	}
	read, sampled := m.turn.PromptTokens, m.turn.SampledTokens
	s.Misc.Action = actionMisc{Text: m.turn.Text, Calls: m.calls, CallErrors: m.callErrors, Usage: usage{read, sampled, read + sampled}}
	if !m.guarded {
		s.Misc.Action.Completion = newID(m.id, len(m.steps))
	}
	return s
}
