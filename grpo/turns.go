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
		return r.playFrom(ctx, problem, r.request(prompt, r.GroupSize, seed, 1))
	}
	episodes := make([][]Episode, max(r.GroupSize, 1))
	tasks, ctx := errgroup.WithContext(ctx)
	for i := range episodes {
		tasks.Go(func() (err error) {
			first := r.request(prompt, 1, seed, 1)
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
	openings, err := r.policy.Sample(playing, first)
	if err != nil && timedOut(playing) {
		return []Episode{r.neverStarted(problem, first.Prompt)}, nil
	}
	if err != nil {
		return nil, err
	}
	episodes := make([]Episode, len(openings))
	for i, opening := range openings {
		p := &player{roller: r, problem: problem, seed: first.Seed + 1 + uint64(first.FirstSample+i)}
		p.episode = Episode{Messages: slices.Clone(problem.Messages), PromptTokens: len(first.Prompt)}
		p.sequence.addRead(first.Prompt)
		tasks.Go(func() (err error) {
			episodes[i], err = p.play(ctx, playing, opening)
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

func (r roller) request(prompt []int32, samples int, seed uint64, turn int) engine.Request {
	return engine.Request{
		Prompt:      prompt,
		Samples:     samples,
		MaxTokens:   r.MaxTokens,
		Temperature: float32(r.Temperature),
		TopP:        float32(r.TopP),
		TopK:        r.TopK,
		Seed:        seed,
		Stop:        r.chat.StopTokens(),
		Train:       r.record,
		Keep:        turn < r.MaxTurns && (r.UseAllTurns || r.offersTools()),
	}
}

// player takes the turns of one episode.
type player struct {
	roller
	problem  Problem
	seed     uint64 // one is enough for all later turns, since a draw also depends on its position
	session  Session
	episode  Episode
	sequence Sequence
}

// play takes turns from the opening one for as long as playing lasts, and grades what came of them.
func (p *player) play(ctx, playing context.Context, opening engine.Completion) (_ Episode, err error) {
	grader := p.problem.Grader
	if p.problem.Environment != nil {
		if p.session, err = p.problem.Environment.Start(ctx); err != nil {
			return Episode{}, err
		}
		defer p.session.Close()
		grader = p.session
	}
	switch err := p.takeTurns(playing, opening); {
	case err == nil:
	case errors.Is(err, engine.ErrContextFull):
		p.episode.Truncated = true
	case timedOut(playing):
		p.episode.Truncated, p.episode.TimedOut = true, true
	default:
		return Episode{}, err
	}
	p.episode.Sequences = []Sequence{p.sequence}
	p.episode.Grade = grade(ctx, grader, p.gradedMessages())
	return p.episode, nil
}

func (p *player) takeTurns(ctx context.Context, turn engine.Completion) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop() // which tells the engine that no turn follows
	e := &p.episode
	for {
		calls := p.addTurn(turn)
		history := slices.Clip(e.Messages)
		if err := p.answer(ctx, calls); err != nil {
			return err
		}
		if e.Truncated || e.Turns >= p.MaxTurns || len(calls) == 0 && !p.UseAllTurns {
			return nil
		}
		between, err := p.chat.Continue(history, turn.Tokens, e.Messages[len(history):], p.Template)
		if err != nil {
			return err
		}
		next, err := p.policy.Sample(ctx, p.request(slices.Concat(p.sequence.Tokens, between), 1, p.seed, e.Turns+1))
		if err != nil {
			return err
		}
		p.sequence.addRead(between)
		turn = next[0]
	}
}

// addTurn records a sampled turn and returns its calls. One that was cut off makes none.
func (p *player) addTurn(turn engine.Completion) (calls []chat.Call) {
	e := &p.episode
	e.Turns++
	e.Truncated = turn.Truncated
	p.sequence.addSampled(turn)
	reply := p.chat.Reply(turn.Tokens)
	if p.session != nil && p.offersTools() && !turn.Truncated {
		reply, calls = p.chat.Calls(reply, e.Turns, p.Template)
	}
	e.Messages = append(e.Messages, reply)
	return calls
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
		if p.MaxToolTokens > 0 {
			result = p.chat.Cut(result, p.MaxToolTokens)
		}
		e.Messages = append(e.Messages, chat.ToolResult(call, result))
	}
	return nil
}

func (p *player) gradedMessages() []chat.Message {
	messages := slices.Clone(p.episode.Messages)
	for i := len(p.problem.Messages); i < len(messages) && !p.IncludeThinking; i++ {
		messages[i] = chat.WithoutThinking(messages[i])
	}
	return messages
}
