package grpo

import (
	"context"
	"fmt"
	"math"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"

	"lockstep/engine"
	"lockstep/internal/schedule"
	"lockstep/model/chat"
)

// Rollout says how episodes are sampled.
type Rollout struct {
	GroupSize       int     // episodes a problem
	MaxTokens       int     // 0 means what the context leaves
	Temperature     float64 // 0 is greedy
	TopP            float64 // 0 and 1 keep all tokens
	TopK            int     // 0 keeps all tokens
	Template        chat.Options
	IncludeThinking bool // whether graders see the model's think blocks
}

// Group is the episodes of one problem.
type Group struct {
	Problem  int // an index into the problems
	Episodes []Episode
}

// Episode is one graded attempt at a problem.
type Episode struct {
	Messages  []chat.Message // the problem's and then the model's, thinking included
	Sequences []Sequence     // what the model read and wrote; one, for a single turn
	Truncated bool           // it ended at the length limit
	Grade
	Advantage float64 // set by Train
}

// Sequence is a run of tokens exactly as the sampler saw it. Its slices have equal lengths.
type Sequence struct {
	Tokens   []int32
	Mask     []bool    // true for sampled tokens
	Logprobs []float32 // the sampler's, and 0 for other tokens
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

// roller samples and grades episodes under one policy.
type roller struct {
	Rollout
	policy   Policy
	chat     Chat
	problems []Problem
	seed     uint64
	step     int
	record   bool        // the update will reuse the forward pass
	finished func(Group) // optional; called concurrently
}

// groups rolls out the chosen problems at once, so that they share the device's batches and graders
// run while others still sample.
func (r roller) groups(ctx context.Context, chosen []int) ([]Group, error) {
	groups := make([]Group, len(chosen))
	tasks, taskCtx := errgroup.WithContext(ctx)
	tasks.SetLimit(maxOpenGroups)
	for i, problem := range chosen {
		tasks.Go(func() error {
			episodes, err := r.episodes(taskCtx, r.problems[problem], schedule.SamplingSeed(r.seed, r.step, i))
			if err != nil {
				return r.problems[problem].blame(problem, err)
			}
			groups[i] = Group{Problem: problem, Episodes: episodes}
			if r.finished != nil {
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
	if err != nil {
		return nil, err
	}
	return groups, nil
}

func (r roller) episodes(ctx context.Context, problem Problem, seed uint64) ([]Episode, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	prompt, err := r.chat.Encode(problem.Messages, r.Template)
	if err != nil {
		return nil, err
	}
	completions, err := r.policy.Sample(ctx, engine.Request{
		Prompt:      prompt,
		Samples:     r.GroupSize,
		MaxTokens:   r.MaxTokens,
		Temperature: float32(r.Temperature),
		TopP:        float32(r.TopP),
		TopK:        r.TopK,
		Seed:        seed,
		Stop:        r.chat.StopTokens(),
		Train:       r.record,
	})
	if err != nil {
		return nil, err
	}
	episodes := make([]Episode, len(completions))
	var grading sync.WaitGroup
	for i, completion := range completions {
		grading.Go(func() { episodes[i] = r.episode(ctx, problem, prompt, completion) })
	}
	grading.Wait()
	return episodes, nil
}

func (r roller) episode(ctx context.Context, problem Problem, prompt []int32, completion engine.Completion) Episode {
	reply := r.chat.Reply(completion.Tokens)
	graded := reply
	if !r.IncludeThinking {
		graded = chat.WithoutThinking(reply)
	}
	sequence := Sequence{
		Tokens:   slices.Concat(prompt, completion.Tokens),
		Mask:     slices.Concat(make([]bool, len(prompt)), slices.Repeat([]bool{true}, len(completion.Tokens))),
		Logprobs: slices.Concat(make([]float32, len(prompt)), completion.Logprobs),
	}
	return Episode{
		Messages:  slices.Concat(problem.Messages, []chat.Message{reply}),
		Sequences: []Sequence{sequence},
		Truncated: completion.Truncated,
		Grade:     grade(ctx, problem.Grader, slices.Concat(problem.Messages, []chat.Message{graded})),
	}
}

// grade keeps a faulty grader from ending the run or spoiling its batch.
func grade(ctx context.Context, grader Grader, messages []chat.Message) (g Grade) {
	defer func() {
		if value := recover(); value != nil {
			g = Grade{Total: math.NaN(), Errors: []error{fmt.Errorf("the grader panicked: %v", value)}}
		}
	}()
	g = grader.Grade(ctx, messages)
	if math.IsInf(g.Total, 0) {
		g.Errors = append(g.Errors, fmt.Errorf("the total reward is %v", g.Total))
		g.Total = math.NaN()
	}
	return g
}
