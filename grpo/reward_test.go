package grpo_test

import (
	"context"
	"errors"
	"math"
	"runtime"
	"strings"
	"testing"
	"time"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/model/chat"
)

type scoreFunc = func(context.Context, []chat.Message) (float64, error)

func constant(score float64) scoreFunc {
	return func(context.Context, []chat.Message) (float64, error) { return score, nil }
}

func TestTotals(t *testing.T) {
	half := grpo.Reward{Name: "half", Score: constant(0.5)}
	broken := grpo.Reward{Name: "broken", Score: constant(math.NaN())}
	gate := func(score float64) grpo.Reward {
		return grpo.Reward{Name: "gate", Score: constant(score), Precondition: true}
	}
	var totals []float64
	for _, rewards := range []grpo.Rewards{{half, gate(1)}, {half, gate(0)}, {broken, half}, {broken}, {half, gate(math.NaN())}} {
		totals = append(totals, rewards.Grade(t.Context(), nil).Total)
	}
	assertNear(t, "totals", totals, 1.5, 0, 0.5, math.NaN(), math.NaN())
}

func TestAFaultyRewardCostsOneScore(t *testing.T) {
	faults := map[string]scoreFunc{
		"no judge":       func(context.Context, []chat.Message) (float64, error) { return 1, errors.New("no judge") },
		"panicked: oops": func(context.Context, []chat.Message) (float64, error) { panic("oops") },
		"returned +Inf":  constant(math.Inf(1)),
		"ended its goroutine": func(context.Context, []chat.Message) (float64, error) {
			runtime.Goexit()
			return 1, nil
		},
		"timed out after 1ms": func(context.Context, []chat.Message) (float64, error) {
			<-t.Context().Done()
			return 1, nil
		},
	}
	for want, fault := range faults {
		faulty := grpo.Reward{Name: "faulty", Score: fault}
		if strings.HasPrefix(want, "timed out") {
			faulty.Timeout = time.Millisecond
		}
		grade := grpo.Rewards{faulty, {Name: "sound", Score: constant(2)}}.Grade(t.Context(), nil)
		assertNear(t, want, []float64{grade.Rewards["faulty"], grade.Rewards["sound"], grade.Total}, math.NaN(), 2, 2)
		if len(grade.Errors) != 1 || grade.Errors[0].Error() != "reward faulty: "+want {
			t.Errorf("got the errors %v, want %q", grade.Errors, want)
		}
	}
}

type panickingGrader struct{}

func (panickingGrader) Grade(context.Context, []chat.Message) grpo.Grade { panic("oops") }

func TestAPanickingGraderCostsItsEpisodes(t *testing.T) {
	problems := problemsOf("1|0", "3|1")
	problems[0].Grader = panickingGrader{}
	step := train(t, new(scripted), byteChat{}, problems, oneStep())[0]
	if step.Unscored != 2 || step.FailedRewards != 2 || step.RewardMean != 2 {
		t.Errorf("got %+v", step.Summary)
	}
}

func TestGradersSeeThinkingOnlyIfAsked(t *testing.T) {
	const answer = "<think>hm</think>7"
	for include, want := range map[bool]float64{false: 7, true: math.NaN()} {
		evaluation := grpo.Evaluation{Rollout: grpo.Rollout{IncludeThinking: include}}
		groups, err := grpo.Evaluate(t.Context(), new(scripted), byteChat{}, problemsOf(answer), evaluation)
		check(t, err)
		episode := groups[0].Episodes[0]
		assertNear(t, "reward", []float64{episode.Total}, want)
		if episode.Messages[1].Content != answer {
			t.Errorf("the episode recorded %q", episode.Messages[1].Content)
		}
	}
}

// gatedPolicy answers the prompt "1" only once open is closed.
type gatedPolicy struct {
	*scripted
	open chan struct{}
}

func (p gatedPolicy) Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error) {
	if string(r.Prompt) == "1" {
		select {
		case <-p.open:
		case <-time.After(time.Minute):
			return nil, errors.New("the other problem was never graded")
		}
	}
	return p.scripted.Sample(ctx, r)
}

func TestRewardsRunWhileOthersStillSample(t *testing.T) {
	policy := gatedPolicy{new(scripted), make(chan struct{})}
	problems := problemsOf("1", "2")
	problems[1].Grader = grpo.Rewards{{Name: "opener", Score: func(context.Context, []chat.Message) (float64, error) {
		close(policy.open)
		return 2, nil
	}}}
	groups, err := grpo.Evaluate(t.Context(), policy, byteChat{}, problems, grpo.Evaluation{})
	check(t, err)
	assertNear(t, "rewards in order", []float64{groups[0].Episodes[0].Total, groups[1].Episodes[0].Total}, 1, 2)
}

func TestPassAtK(t *testing.T) {
	groups, err := grpo.Evaluate(t.Context(), new(scripted), byteChat{}, problemsOf("1|0|0|1|0", "0|0|0|0|0"), grpo.Evaluation{})
	check(t, err)
	passes := func(e grpo.Episode) bool { return e.Total == 1 }
	var estimates []float64
	for k := 1; k <= 5; k++ {
		estimate, err := grpo.PassAtK(groups, k, passes)
		check(t, err)
		estimates = append(estimates, estimate)
	}
	// In the first group, 7 of the 10 pairs and 9 of the 10 triples hold a pass.
	assertNear(t, "pass@1 to 5", estimates, 0.4/2, 0.7/2, 0.9/2, 0.5, 0.5)
	if _, err := grpo.PassAtK(groups, 6, passes); err == nil {
		t.Error("pass@6 was estimated from 5 episodes")
	}
}
