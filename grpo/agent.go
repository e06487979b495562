package grpo

import (
	"cmp"
	"context"
	"encoding/json"
	"math"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"lockstep/model/chat"
)

// Agent plays a problem's episodes in its own way: it holds any number of conversations with the model, decides
// when they end, and grades them. Rollout.MaxTurns, UseAllTurns and Timeout do not apply to it.
type Agent interface {
	// Play is called concurrently, and must return when ctx ends. Its error ends the run. To drop only this
	// episode, with its children, return one whose Total is NaN.
	Play(ctx context.Context, a *Attempt) (Episode, error)
}

// Attempt is an [Agent]'s access to the model for one episode and its children, until Play returns.
type Attempt struct {
	Step          int // that will train on it, from 1; 0 in an evaluation
	Group, Sample int // its place in the step, from 0
	Seed          uint64

	roller        roller
	ctx           context.Context // ends with Play
	conversations atomic.Uint64
}

// Converse begins a conversation, in which the model is offered a JSON list of tool schemas, or none if that
// is nil. Its draws depend on how many the attempt began before, so begin them in a repeatable order.
// Users' messages may hold what a model wrote, so they stay text even where they spell a control token.
func (a *Attempt) Converse(opening []chat.Message, tools json.RawMessage) *Conversation {
	r := a.roller
	r.Template.Tools, r.Template.PlainUser = tools, true
	c := r.converse(a.ctx, opening, deriveSeed(a.Seed, a.conversations.Add(1)))
	c.makesCalls, c.lastTurn = r.offersTools(), math.MaxInt
	return c
}

func deriveSeed(seed, number uint64) uint64 { return rand.NewPCG(seed, number).Uint64() }

// attempts has an agent play one group.
func (r roller) attempts(ctx context.Context, agent Agent, group int, seed uint64) ([]Episode, error) {
	episodes := make([]Episode, max(r.GroupSize, 1))
	tasks, ctx := errgroup.WithContext(ctx)
	for i := range episodes {
		tasks.Go(func() (err error) {
			episodes[i], err = r.attempt(ctx, agent, &Attempt{Step: r.step, Group: group, Sample: i, Seed: deriveSeed(seed, uint64(i))})
			return err
		})
	}
	return episodes, tasks.Wait()
}

func (r roller) attempt(ctx context.Context, agent Agent, a *Attempt) (Episode, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop() // which frees the pages of conversations that were left open
	a.roller, a.ctx = r, ctx
	start := time.Now()
	episode, err := agent.Play(ctx, a)
	episode.Duration = cmp.Or(episode.Duration, time.Since(start))
	episode.byAgent = true
	for e := range episode.Tree() {
		e.refuseInfinity()
	}
	return episode, err
}
