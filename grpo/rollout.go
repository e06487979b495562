package grpo

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"lockstep/internal/schedule"
	"lockstep/internal/team"
	"lockstep/model/chat"
)

// Rollout says how episodes are sampled.
type Rollout struct {
	GroupSize       int     // episodes a problem
	MaxTokens       int     // a turn; 0 means what the context leaves
	Temperature     float64 // 0 is greedy
	TopP            float64 // 0 and 1 keep all tokens
	TopK            int     // 0 keeps all tokens
	Template        chat.Options
	IncludeThinking bool // whether graders see the model's think blocks

	MaxTurns      int           // of the model; 0 means 1
	UseAllTurns   bool          // otherwise a turn without a tool call is the last
	MaxToolTokens int           // a tool's result is cut to so many; 0 leaves it whole
	Timeout       time.Duration // for an episode's turns and tool calls; 0 means none
	// MaxOpen, if positive, bounds the episodes in play at once, in whole groups and over all batches. The
	// Timeout of the others has not begun, whereas it runs while an episode in play waits for the device.
	MaxOpen int

	// Teacher, if it is not nil, scores every sampled token, and training moves the policy toward it. It must
	// have the policy's tokenizer.
	Teacher Policy

	// Heartbeat, if it is not nil, tells slow work from work that hangs. It is called, concurrently, as each turn is
	// sampled, each group finishes and each sequence is trained on. It must not call the engine.
	Heartbeat func()

	// Team is set by the lockstep command, in a job of several ranks. Each then plays and trains its share of the groups
	// and sees all of them, and the Learner's OptimStep must first add up the ranks' gradients.
	Team *team.Team
}

func (r Rollout) beat() {
	if r.Heartbeat != nil {
		r.Heartbeat()
	}
}

// maxOpenGroups is enough to fill any device, and bounds what an evaluation of many problems queues.
const maxOpenGroups = 2048

func (r Rollout) openGroups() int {
	if r.MaxOpen <= 0 {
		return maxOpenGroups
	}
	return max(r.MaxOpen/max(r.GroupSize, 1), 1)
}

// roller samples and grades episodes. Its copies share the snapshot and the bound on open groups.
type roller struct {
	Rollout
	newest     *newest
	open       chan struct{} // has an element for each group in play
	chat       Chat
	problems   Problems
	seed       uint64
	step       int
	needGrades bool
	finished   func(Group) // called concurrently
}

func newRoller(r Rollout, format Chat, problems Problems, seed uint64, progress func(Group)) roller {
	var turn sync.Mutex
	finished := func(g Group) {
		r.beat()
		if progress != nil {
			turn.Lock()
			defer turn.Unlock()
			progress(g)
		}
	}
	open := make(chan struct{}, r.openGroups())
	return roller{Rollout: r, newest: &newest{}, open: open, chat: format, problems: problems, seed: seed, finished: finished}
}

// start rolls out this rank's share of the chosen problems at once, so that they share the device's batches and tools and
// graders run while others still sample. It returns when the last is in play, and wait must then be called.
func (r roller) start(ctx context.Context, chosen []int) (wait func() ([]Group, error)) {
	places := r.Team.Places(len(chosen))
	groups := make([]Group, len(places))
	tasks, taskCtx := errgroup.WithContext(ctx)
	for i, place := range places {
		if !r.admit(taskCtx) {
			break
		}
		tasks.Go(func() (err error) {
			defer func() { <-r.open }()
			if groups[i], err = r.group(taskCtx, chosen[place], place); err == nil && r.Teacher == nil {
				r.finished(groups[i])
			}
			return err
		})
	}
	return func() ([]Group, error) {
		err := tasks.Wait()
		if ctx.Err() != nil {
			// No problem is to blame, and rewards that were cut short must not pass for failures.
			return nil, ctx.Err()
		}
		if err == nil && r.Teacher != nil {
			err = r.finishWithTeacher(ctx, groups)
		}
		if err != nil {
			return nil, err
		}
		return groups, nil
	}
}

// admit waits for a place among the open groups, and reports whether it took one before ctx ended.
func (r roller) admit(ctx context.Context) bool {
	if ctx.Err() != nil {
		return false
	}
	select {
	case r.open <- struct{}{}:
		return true
	case <-ctx.Done():
		return false
	}
}

// group plays the problem of the given index, which has the given place in its step.
func (r roller) group(ctx context.Context, index, place int) (Group, error) {
	problem, err := r.problems.Problem(index)
	if err != nil {
		return Group{}, err
	}
	if err := problem.check(r.needGrades); err != nil {
		return Group{}, problem.blame(index, err)
	}
	group := Group{Problem: index, Name: problem.Name}
	if seed := schedule.SamplingSeed(r.seed, r.step, place); problem.Agent != nil {
		group.Episodes, err = r.attempts(ctx, problem.Agent, place, seed)
	} else {
		group.Episodes, err = r.episodes(ctx, problem, seed)
	}
	if err != nil {
		return Group{}, problem.blame(index, err)
	}
	return group, nil
}
