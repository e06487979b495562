package grpo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"lockstep/model/chat"
)

// Problem is a prompt, and the way to grade answers to it. With a teacher, and in an evaluation, it needs
// neither a Grader nor an Environment.
type Problem struct {
	Name        string // for error messages and logs; optional
	Messages    []chat.Message
	Grader      Grader
	Environment Environment // in place of Grader, for episodes with tools
	Agent       Agent       // in place of Messages, Grader and Environment
}

// Problems is a numbered set of problems, which need not be in memory. [ProblemList] is the usual one.
type Problems interface {
	Len() int
	// Problem is called, concurrently, each time that a problem is sampled. An error ends the run.
	Problem(index int) (Problem, error)
}

// ProblemList is [Problems] in memory. All of them are checked before the first is sampled.
type ProblemList []Problem

// Len returns the number of problems.
func (l ProblemList) Len() int { return len(l) }

// Problem returns one of them.
func (l ProblemList) Problem(index int) (Problem, error) { return l[index], nil }

// Grader scores a conversation: the problem's messages and then the model's. It is called
// concurrently. [Rewards] is the usual one.
type Grader interface {
	Grade(ctx context.Context, messages []chat.Message) Grade
}

// Grade is what an episode earned.
type Grade struct {
	Rewards map[string]float64 // by name; NaN for one that failed
	// Total is what training maximises. NaN means unscored: the episode is left out of its group's
	// statistics, and its advantage is 0.
	Total  float64
	Errors []error // why rewards failed
}

// refuseInfinity leaves an episode unscored whose total would spoil its batch.
func (g *Grade) refuseInfinity() {
	if math.IsInf(g.Total, 0) {
		g.Errors = append(g.Errors, fmt.Errorf("the total reward is %v", g.Total))
		g.Total = math.NaN()
	}
}

// Reward is one named score.
type Reward struct {
	Name string
	// Score is called concurrently. If it overruns its timeout, ctx is cancelled and it is left behind.
	Score        func(ctx context.Context, messages []chat.Message) (float64, error)
	Precondition bool          // a score of 0 makes the total 0
	Timeout      time.Duration // 0 means a minute
}

// Rewards is a Grader that adds up its rewards, skipping those that fail. An episode is unscored if
// all of them fail, or a precondition does.
type Rewards []Reward

// Grade calls every reward in turn.
func (rewards Rewards) Grade(ctx context.Context, messages []chat.Message) Grade {
	grade := Grade{Rewards: make(map[string]float64, len(rewards))}
	gated, gateFailed := false, false
	for _, reward := range rewards {
		score, err := reward.call(ctx, slices.Clone(messages))
		if err != nil {
			grade.Rewards[reward.Name] = math.NaN()
			grade.Errors = append(grade.Errors, fmt.Errorf("reward %s: %w", reward.Name, err))
			gateFailed = gateFailed || reward.Precondition
			continue
		}
		grade.Rewards[reward.Name] = score
		grade.Total += score
		gated = gated || (reward.Precondition && score == 0)
	}
	switch {
	case gated:
		grade.Total = 0
	case gateFailed || len(grade.Errors) == len(rewards):
		grade.Total = math.NaN()
	}
	return grade
}

func (rewards Rewards) check() error {
	if len(rewards) == 0 {
		return errors.New("it has no rewards")
	}
	for i, reward := range rewards {
		if reward.Score == nil {
			return fmt.Errorf("its reward %q has no Score function", reward.Name)
		}
		if slices.ContainsFunc(rewards[:i], func(r Reward) bool { return r.Name == reward.Name }) {
			return fmt.Errorf("two of its rewards are named %q", reward.Name)
		}
	}
	return nil
}

// call returns a finite score or an error, within the timeout, whatever Score does.
func (r Reward) call(ctx context.Context, messages []chat.Message) (float64, error) {
	timeout := cmp.Or(r.Timeout, time.Minute)
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("timed out after %v", timeout))
	defer cancel()

	var score float64
	done := make(chan error, 1)
	go func() {
		err := errors.New("ended its goroutine")
		defer func() {
			if value := recover(); value != nil {
				err = fmt.Errorf("panicked: %v", value)
			}
			done <- err
		}()
		score, err = r.Score(ctx, messages)
	}()

	select {
	case <-ctx.Done():
		return 0, context.Cause(ctx)
	case err := <-done:
		switch {
		case err != nil:
			return 0, cmp.Or(context.Cause(ctx), err)
		case !finite(score):
			return 0, fmt.Errorf("returned %v", score)
		}
		return score, nil
	}
}

func finite(x float64) bool { return !math.IsNaN(x) && !math.IsInf(x, 0) }

// checkProblems checks those that are in memory. Others are checked as they are read.
func checkProblems(problems Problems, needGrades bool) error {
	list, _ := problems.(ProblemList)
	for i, problem := range list {
		if err := problem.check(needGrades); err != nil {
			return problem.blame(i, err)
		}
	}
	return nil
}

func (p Problem) check(needGrades bool) error {
	switch {
	case p.Agent != nil && (len(p.Messages) > 0 || p.Grader != nil || p.Environment != nil):
		return errors.New("it has an Agent, which prompts and grades: leave out Messages, Grader and Environment")
	case p.Agent != nil:
		return nil
	case len(p.Messages) == 0 || needGrades && p.Grader == nil && p.Environment == nil:
		return errors.New("it needs both Messages and a Grader or an Environment")
	case p.Grader != nil && p.Environment != nil:
		return errors.New("it has a Grader and an Environment, whose sessions grade: keep one")
	}
	if rewards, ok := p.Grader.(Rewards); ok {
		return rewards.check()
	}
	return nil
}

func (p Problem) blame(index int, err error) error {
	return fmt.Errorf("%s: %w", cmp.Or(p.Name, fmt.Sprint("problem ", index)), err)
}
