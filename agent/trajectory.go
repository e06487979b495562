package agent

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/model/chat"
)

var (
	errNoBudget    = errors.New("the step budget ran out")
	errContextFull = errors.New("the model's context is full")
	errParentEnded = errors.New("its parent ended")
)

// fault is an error of the environment or the sandbox, for which the model is not to blame.
type fault struct {
	error
	unscored bool // the model had no chance
}

func (f fault) Unwrap() error { return f.error }

// trajectory plays one episode, the root's or a sub-agent's. Its methods run while it holds the baton.
type trajectory struct {
	*rollout
	*history
	ctx    context.Context
	cancel context.CancelCauseFunc // also reaches its descendants
	ticket ticket
	family

	session      Session
	offer        Offer
	opening      []chat.Message
	transcript   strings.Builder // with a single history
	conversation *grpo.Conversation
	python       python
	episode      grpo.Episode // once it has ended
}

func (r *rollout) newTrajectory(ctx context.Context, parent *history, task Task) *trajectory {
	t := &trajectory{rollout: r, history: r.record.create(parent, task), ticket: newTicket()}
	t.ctx, t.cancel = context.WithCancelCause(ctx)
	return t
}

// play takes all steps in the session that open returns. It returns why they ended, if the task was not finished.
func (t *trajectory) play(open func(context.Context) (Session, error)) error {
	started := time.Now()
	why := t.begin(open)
	for done := false; why == nil && !done; {
		done, why = t.step()
	}
	t.cancel(errParentEnded)
	t.python.close()
	if t.session != nil {
		why = cmp.Or(why, closeSession(t.session))
	}
	t.record.finish(t.history, why)
	t.episode = t.conclude(why)
	t.episode.Duration = time.Since(started)
	return why
}

func (t *trajectory) begin(open func(context.Context) (Session, error)) error {
	ctx, clock := startClock(t.ctx, "the environment's reset", t.options.StepTimeout)
	defer clock.stop()
	err := guard(func() error {
		session, err := open(ctx)
		if err != nil {
			return err
		}
		t.session = session
		t.offer = session.Offer()
		if t.parent == nil && t.task.Goal+t.offer.Observation+t.offer.Instructions == "" {
			return errors.New("the model would be told nothing: give the task a goal, or begin with an observation or instructions")
		}
		return t.offer.check()
	})
	if err != nil {
		return environmentFailed(ctx, err)
	}
	t.opening = t.prompt()
	var tools json.RawMessage
	if t.options.Actions == actTools {
		tools = toolSchemas(t.functions())
	}
	t.conversation = t.attempt.Converse(t.opening, tools)
	return nil
}

// step has the model act once and the environment answer. It records even a step that ends the trajectory, so
// that the model learns from it.
func (t *trajectory) step() (done bool, err error) {
	if t.ctx.Err() != nil {
		return false, context.Cause(t.ctx)
	}
	if t.remaining() <= 0 {
		return false, errNoBudget
	}
	m := &move{trajectory: t}
	if t.options.Actions != actText && repeats(t.steps) {
		m.giveUp()
	} else if m.turn, err = t.reply(); err != nil {
		return false, err
	} else {
		err = m.act()
	}
	var outcome Outcome
	if err == nil {
		outcome, err = t.answer(m.Action)
	}
	var message *string
	switch {
	case err != nil:
		m.Error = lines(m.Error, err.Error())
	case outcome.Done:
		message = new(cmp.Or(outcome.Message, m.Message))
	case m.Finished:
		message = new(m.Message)
	}
	t.record.addStep(t.history, m.recorded(outcome), outcome.Rewards, message)
	if err == nil && message == nil && t.remaining() > 0 {
		t.tell(m, outcome)
	}
	return message != nil, err
}

// reply samples a turn while the others act. The end of a parent does not interrupt it, or whether the turn
// exists would depend on timing.
func (t *trajectory) reply() (turn grpo.Turn, err error) {
	var stop []string
	if t.options.Actions == actCode {
		stop = []string{codeClose}
	}
	t.baton.without(t.ticket, func() {
		ctx, clock := startClock(t.playing, "the model's reply", t.options.StepTimeout)
		defer clock.stop()
		switch turn, err = t.conversation.Reply(ctx, stop...); {
		case err == nil:
		case ctx.Err() != nil:
			err = context.Cause(ctx)
		case errors.Is(err, engine.ErrContextFull):
			err = errContextFull
		default:
			t.fail(err)
		}
	})
	if err == nil && t.ctx.Err() != nil {
		t.conversation.Untrain(len(t.steps))
		err = context.Cause(t.ctx)
	}
	return turn, err
}

// answer asks the environment what came of an action.
func (t *trajectory) answer(a Action) (outcome Outcome, err error) {
	ctx, clock := startClock(t.ctx, "the environment's step", t.options.StepTimeout)
	defer clock.stop()
	a.Last = t.remaining() <= 1
	err = guard(func() (err error) {
		outcome, err = t.session.Step(ctx, a)
		return err
	})
	if sum := t.Reward + total(outcome.Rewards); err == nil && (math.IsNaN(sum) || math.IsInf(sum, 0)) {
		err = fmt.Errorf("its rewards are not finite: %v", outcome.Rewards)
	}
	if err != nil {
		return Outcome{}, environmentFailed(ctx, err)
	}
	return outcome, nil
}

// conclude reads an episode from the record. why is what ended it.
func (t *trajectory) conclude(why error) grpo.Episode {
	var e grpo.Episode
	if t.conversation != nil {
		for turn, s := range t.steps {
			failed := s.Error != "" || strings.Contains(strings.ToLower(s.Output), "traceback")
			if failed && t.options.FilterErrors && t.Reward >= 1 && s.Misc.Action.Completion != "" {
				t.conversation.Untrain(turn)
			}
		}
		e = t.conversation.End()
	}
	e.ID, e.Message, e.Error = t.id, deref(t.Message), deref(t.Error)
	e.ToolCalls, e.ToolErrors = 0, nil
	for _, s := range t.steps {
		e.ToolCalls += s.Misc.Action.Calls
		for _, text := range s.Misc.Action.CallErrors {
			e.ToolErrors = append(e.ToolErrors, errors.New(text))
		}
	}
	_, e.TimedOut = errors.AsType[timeout](why)
	e.Truncated = e.Truncated || e.TimedOut || errors.Is(why, errContextFull)
	e.Grade = grpo.Grade{Rewards: t.rewards(), Total: t.Reward}
	f, faulty := errors.AsType[fault](why)
	if f.unscored || len(t.steps) == 0 {
		e.Grade = grpo.Grade{Total: math.NaN(), Errors: []error{why}}
	} else if faulty {
		e.Errors = []error{why}
	}
	return e
}

// tree returns the episode with its descendants, in the order of their launches.
func (t *trajectory) tree() grpo.Episode {
	e := t.episode
	for _, child := range t.children {
		e.Children = append(e.Children, child.tree())
	}
	return e
}

// panicked is the error of environment code that panicked.
type panicked struct{ value any }

func (p panicked) Error() string { return fmt.Sprint("panic: ", p.value) }

func guard(call func() error) (err error) {
	defer func() {
		if value := recover(); value != nil {
			err = panicked{value}
		}
	}()
	return call()
}

func closeSession(s Session) error {
	if err := guard(func() error { s.Close(); return nil }); err != nil {
		return environmentFailed(context.Background(), err)
	}
	return nil
}

// environmentFailed explains err, unless the end of ctx does.
func environmentFailed(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return fault{error: fmt.Errorf("the environment failed: %w", err)}
}
