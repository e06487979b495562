package grpo

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"lockstep/engine"
	"lockstep/internal/schedule"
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
	// MaxOpen, if positive, bounds the episodes in play at once, in whole groups. The Timeout of the others has
	// not begun, whereas it runs while an episode in play waits for the device.
	MaxOpen int

	// Teacher, if it is not nil, scores every sampled token, and training moves the policy toward it. It must
	// have the policy's tokenizer.
	Teacher Policy
}

// Group is the episodes of one problem.
type Group struct {
	Problem  int    // an index into the problems
	Name     string // the problem's
	Episodes []Episode
}

// Episode is one graded attempt at a problem.
type Episode struct {
	Messages     []chat.Message // the problem's, and then the model's and the tools', thinking included
	Sequences    []Sequence     // what the model read and wrote; none if it timed out in its first turn
	PromptTokens int
	Turns        int
	ToolCalls    int
	ToolErrors   []error // of the calls that were malformed or failed; the model read each
	Truncated    bool    // it ended at a limit on length or time
	TimedOut     bool
	Grade
	// TeacherKL estimates the policy's divergence from the teacher: the mean, over the sampled tokens, of
	// the sampler's logprob less the teacher's.
	TeacherKL float64
	Advantage float64 // of its total reward; set by Train
}

// Sequence is a run of tokens exactly as the sampler saw it. Its slices have equal lengths.
type Sequence struct {
	Tokens   []int32
	Mask     []bool    // true for sampled tokens
	Logprobs []float32 // the sampler's, and 0 for other tokens

	teacher []float32 // a logprob for each sampled token, if there is a teacher
}

func (s *Sequence) addRead(tokens []int32) {
	s.Tokens = append(s.Tokens, tokens...)
	s.Mask = append(s.Mask, make([]bool, len(tokens))...)
	s.Logprobs = append(s.Logprobs, make([]float32, len(tokens))...)
}

func (s *Sequence) addSampled(c engine.Completion) {
	s.Tokens = append(s.Tokens, c.Tokens...)
	s.Mask = append(s.Mask, slices.Repeat([]bool{true}, len(c.Tokens))...)
	s.Logprobs = append(s.Logprobs, c.Logprobs...)
}

func (s Sequence) datum(temperature float64) engine.Datum {
	return engine.Datum{Tokens: s.Tokens, Mask: s.Mask, Temperature: float32(temperature)}
}

// sampledLogprobs returns a logprob for each sampled token.
func (s Sequence) sampledLogprobs() []float32 {
	var logprobs []float32
	for i, sampled := range s.Mask {
		if sampled {
			logprobs = append(logprobs, s.Logprobs[i])
		}
	}
	return logprobs
}

func (e Episode) sampledTokens() int {
	count := 0
	for _, sequence := range e.Sequences {
		count += len(sequence.sampledLogprobs())
	}
	return count
}

// maxOpenGroups is enough to fill any device, and bounds what an evaluation of many problems queues.
const maxOpenGroups = 2048

func (r Rollout) openGroups() int {
	if r.MaxOpen <= 0 {
		return maxOpenGroups
	}
	return max(r.MaxOpen/max(r.GroupSize, 1), 1)
}

// roller samples and grades episodes under one policy.
type roller struct {
	Rollout
	policy     Policy
	chat       Chat
	problems   Problems
	seed       uint64
	step       int
	record     bool // the update will reuse the forward pass
	needGrades bool
	finished   func(Group) // optional; called concurrently
}

// groups rolls out the chosen problems at once, so that they share the device's batches and tools and
// graders run while others still sample.
func (r roller) groups(ctx context.Context, chosen []int) ([]Group, error) {
	groups := make([]Group, len(chosen))
	tasks, taskCtx := errgroup.WithContext(ctx)
	tasks.SetLimit(r.openGroups())
	for i, problem := range chosen {
		if taskCtx.Err() != nil {
			break
		}
		tasks.Go(func() (err error) {
			if groups[i], err = r.group(taskCtx, problem, schedule.SamplingSeed(r.seed, r.step, i)); err != nil {
				return err
			}
			if r.finished != nil && r.Teacher == nil {
				r.finished(groups[i])
			}
			return nil
		})
	}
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

func (r roller) group(ctx context.Context, index int, seed uint64) (Group, error) {
	problem, err := r.problems.Problem(index)
	if err != nil {
		return Group{}, err
	}
	if err := problem.check(r.needGrades); err != nil {
		return Group{}, problem.blame(index, err)
	}
	episodes, err := r.episodes(ctx, problem, seed)
	if err != nil {
		return Group{}, problem.blame(index, err)
	}
	return Group{Problem: index, Name: problem.Name, Episodes: episodes}, nil
}
