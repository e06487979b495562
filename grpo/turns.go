package grpo

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"lockstep/engine"
	"lockstep/model/chat"
)

var errTimedOut = errors.New("the episode timed out")

// episodes plays one group. Its first turns are one request, so that they share their computation, and from
// there each episode goes at its own pace. With a timeout each has its own request, for the same draws, because
// one that runs out of time would otherwise take the finished ones with it.
func (r roller) episodes(ctx context.Context, problem Problem, seed uint64) ([]Episode, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	if problem.Environment != nil {
		r.Template.Tools = problem.Environment.Tools()
	}
	prompt, err := r.chat.Encode(problem.Messages, r.Template)
	if err != nil {
		return nil, err
	}
	if r.Timeout <= 0 {
		return r.playFrom(ctx, problem, r.request(prompt, r.GroupSize, seed))
	}
	episodes := make([][]Episode, max(r.GroupSize, 1))
	tasks, ctx := errgroup.WithContext(ctx)
	for i := range episodes {
		tasks.Go(func() (err error) {
			first := r.request(prompt, 1, seed)
			first.FirstSample = i
			episodes[i], err = r.playFrom(ctx, problem, first)
			return err
		})
	}
	err = tasks.Wait()
	return slices.Concat(episodes...), err
}

// playFrom plays an episode for each sample of a request for first turns.
func (r roller) playFrom(ctx context.Context, problem Problem, first engine.Request) ([]Episode, error) {
	tasks, ctx := errgroup.WithContext(ctx)
	playing, stop := r.withTimeout(ctx)
	defer stop()
	first.Keep = r.lastTurn() > 1
	openings, version, err := r.sample(playing, first, nil)
	if err != nil && timedOut(playing) {
		return []Episode{r.neverStarted(problem, first.Prompt)}, nil
	}
	if err != nil {
		return nil, err
	}
	episodes := make([]Episode, len(openings))
	for i, opening := range openings {
		c := r.converse(playing, problem.Messages, first.Seed+1+uint64(first.FirstSample+i))
		c.makesCalls, c.lastTurn = problem.Environment != nil && r.offersTools(), r.lastTurn()
		p := &player{Conversation: c, problem: problem}
		tasks.Go(func() (err error) {
			episodes[i], err = p.play(ctx, playing, c.record(first.Prompt, opening, version))
			return err
		})
	}
	return episodes, tasks.Wait()
}

func (r Rollout) withTimeout(ctx context.Context) (context.Context, context.CancelFunc) {
	if r.Timeout > 0 {
		return context.WithTimeoutCause(ctx, r.Timeout, errTimedOut)
	}
	return context.WithCancel(ctx)
}

func timedOut(ctx context.Context) bool { return errors.Is(context.Cause(ctx), errTimedOut) }

func (r roller) neverStarted(problem Problem, prompt []int32) Episode {
	return Episode{
		Messages:     problem.Messages,
		PromptTokens: len(prompt),
		Truncated:    true,
		TimedOut:     true,
		Grade:        unscored(fmt.Errorf("%w after %v, before its first turn was sampled", errTimedOut, r.Timeout)),
	}
}

func (r roller) offersTools() bool { return len(r.Template.Tools) > 0 }

// lastTurn returns the turn, from 1, that no other can follow.
func (r roller) lastTurn() int {
	if r.UseAllTurns || r.offersTools() {
		return r.MaxTurns
	}
	return 1
}

// player holds the conversation of a problem that has no agent.
type player struct {
	*Conversation
	problem Problem
	session Session
}

// play takes turns from the opening one for as long as playing lasts, and grades what came of them.
func (p *player) play(ctx, playing context.Context, opening Turn) (_ Episode, err error) {
	grader := p.problem.Grader
	if p.problem.Environment != nil {
		if p.session, err = p.problem.Environment.Start(ctx); err != nil {
			return Episode{}, err
		}
		defer p.session.Close()
		grader = p.session
	}
	err = p.takeTurns(playing, opening)
	episode := p.End()
	switch {
	case err == nil, errors.Is(err, engine.ErrContextFull):
	case timedOut(playing):
		episode.Truncated, episode.TimedOut = true, true
	default:
		return Episode{}, err
	}
	episode.Grade = grade(ctx, grader, p.gradedMessages())
	return episode, nil
}

func (p *player) takeTurns(ctx context.Context, turn Turn) (err error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop() // which ends what a tool left running
	for {
		if err := p.answer(ctx, turn.Calls); err != nil {
			return err
		}
		if turn.Truncated || p.episode.Turns >= p.lastTurn || len(turn.Calls) == 0 && !p.roller.UseAllTurns {
			return nil
		}
		if turn, err = p.Reply(ctx); err != nil {
			return err
		}
	}
}

// answer runs a turn's calls in order, since a later one may depend on what an earlier one did.
func (p *player) answer(ctx context.Context, calls []chat.Call) error {
	e := &p.episode
	for _, call := range calls {
		result, err := callTool(ctx, p.session, call)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		e.ToolCalls++
		if err != nil {
			e.ToolErrors = append(e.ToolErrors, err)
			result = "Error: " + err.Error()
		}
		p.Add(chat.ToolResult(call, result))
	}
	return nil
}

func (p *player) gradedMessages() []chat.Message {
	messages := slices.Clone(p.episode.Messages)
	for i := len(p.problem.Messages); i < len(messages) && !p.roller.IncludeThinking; i++ {
		messages[i] = chat.WithoutThinking(messages[i])
	}
	return messages
}
