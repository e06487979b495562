package grpo_test

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"lockstep/engine"
	"lockstep/grpo"
)

// gauge is a count that remembers its peak.
type gauge struct {
	mu        sync.Mutex
	now, peak int
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.peak = max(g.peak, g.now)
}

// slowLearner is a scripted learner whose turns take up to 20 seconds, and whose policies differ as its trainer does.
type slowLearner struct {
	scripted
	t                 *testing.T
	policies, playing gauge
}

func (l *slowLearner) Policy(ctx context.Context) (grpo.Policy, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	l.policies.add(1)
	return &slowPolicy{learner: l, logprob: -1 + l.shift*float32(len(l.updates))}, nil
}

type slowPolicy struct {
	grpo.Policy
	learner  *slowLearner
	logprob  float32
	released bool
}

func (p *slowPolicy) Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error) {
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(rand.New(rand.NewPCG(r.Seed, 0)).Int64N(int64(20 * time.Second)))):
	}
	if p.released {
		p.learner.t.Error("a policy was released during a turn")
	}
	return []engine.Completion{{Tokens: []int32("x"), Logprobs: []float32{p.logprob}}}, ctx.Err()
}

func (p *slowPolicy) Release() {
	p.released = true
	p.learner.policies.add(-1)
}

// run trains on episodes of three turns, and checks that nothing is left behind. fail may be nil.
func (l *slowLearner) run(ctx context.Context, config grpo.Config, fail func(*grpo.Attempt) error, report func(grpo.Step) error) error {
	agent := agentFunc(func(ctx context.Context, a *grpo.Attempt) (grpo.Episode, error) {
		l.playing.add(1)
		defer l.playing.add(-1)
		if fail != nil && fail(a) != nil {
			return grpo.Episode{}, fail(a)
		}
		c := a.Converse(nil, nil)
		for range 3 {
			c.Restart(user("?"))
			if _, err := c.Reply(ctx); err != nil {
				time.Sleep(time.Second) // to clean up
				return grpo.Episode{}, err
			}
		}
		episode := c.End()
		episode.Total = float64(2 * a.Sample)
		return episode, nil
	})
	err := grpo.Train(ctx, l, byteChat{}, agent.problems(100), config, report)
	if l.playing.now != 0 || l.policies.now != 0 || l.held != 0 {
		l.t.Errorf("%d episodes and %d policies were left behind", l.playing.now, l.policies.now+l.held)
	}
	return err
}

func overlapping(staleness int) grpo.Config {
	config := oneStep()
	config.MaxSteps, config.BatchSize, config.GroupSize, config.MaxStaleness = 20, 2, 2, staleness
	config.Loss, config.Aggregation, config.ScaleRewards = "importance_sampling", "sum", "none"
	return config
}

func TestOverlapKeepsItsBounds(t *testing.T) {
	tests := []struct{ staleness, maxOpen, stepsDone, wantOpen, wantPolicies int }{
		{0, 0, 0, 4, 1},
		{1, 0, 0, 8, 2},
		{3, 0, 5, 16, 2},
		{3, 6, 0, 6, 2},
		{math.MaxInt, 0, 0, 80, 2},
	}
	for _, test := range tests {
		synctest.Test(t, func(t *testing.T) {
			l, config := &slowLearner{t: t}, overlapping(test.staleness)
			config.MaxOpen, config.StepsDone = test.maxOpen, test.stepsDone
			last, stalest := test.stepsDone, 0
			check(t, l.run(t.Context(), config, nil, func(s grpo.Step) error {
				if last++; s.Number != last || s.Groups[0].Problem != 2*last-2 || s.Groups[1].Problem != 2*last-1 {
					t.Errorf("%+v: step %d is %+v", test, last, s)
				}
				if held := min(test.staleness, 1); l.policies.now != held {
					t.Errorf("%+v: %d policies are alive during a report", test, l.policies.now)
				}
				stalest = max(stalest, s.Staleness.Max)
				return nil
			}))
			if stalest > test.staleness || (stalest == 0) != (test.staleness == 0) || last != 20 {
				t.Errorf("%+v: the steps to %d had a lag of up to %d", test, last, stalest)
			}
			if l.playing.peak != test.wantOpen || l.policies.peak != test.wantPolicies {
				t.Errorf("%+v: there were %d episodes and %d policies at once", test, l.playing.peak, l.policies.peak)
			}
		})
	}
}

func TestAStaleTokenIsWeighedByItsOwnRatio(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		l := &slowLearner{t: t, scripted: scripted{shift: 0.03125}}
		mixed := false
		check(t, l.run(t.Context(), overlapping(3), nil, func(s grpo.Step) error {
			var want, lags []float64
			var sum float64
			for _, group := range s.Groups {
				for _, episode := range group.Episodes {
					for _, sequence := range episode.Sequences {
						lag := float64(s.Number - 1 - int(sequence.Versions[1]))
						want, lags, sum = append(want, -episode.Advantage*math.Exp(lag/32)), append(lags, lag), sum+lag
					}
				}
			}
			assertNear(t, "gradient", slices.Concat(l.dlogp...), want...)
			wantGap := 0.0
			if slices.Min(lags) > 0 {
				wantGap = math.NaN()
			}
			assertNear(t, "lags and gap", []float64{s.Staleness.Mean, float64(s.Staleness.Max), s.LogprobGap}, sum/12, slices.Max(lags), wantGap)
			mixed = mixed || lags[0] != lags[2]
			return nil
		}))
		if !mixed {
			t.Error("no episode took newer weights between its turns")
		}
	})
}

func TestAnOverlappedRunEndsCleanly(t *testing.T) {
	failure := errors.New("it broke")
	for _, cause := range []string{"agent", "report", "cancel", "cancel while waiting"} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(t.Context())
			defer cancel()
			fail := func(a *grpo.Attempt) error {
				if cause == "agent" && a.Step == 4 && a.Sample == 1 {
					return failure
				}
				return nil
			}
			l, config, last := &slowLearner{t: t}, overlapping(3), 0
			if cause == "cancel while waiting" {
				config.MaxOpen = 4 // so the later batches queue
			}
			err := l.run(ctx, config, fail, func(s grpo.Step) error {
				switch last = s.Number; {
				case last == 3 && cause == "report":
					return failure
				case last == 3 && cause == "cancel":
					cancel()
				case last == 3 && cause == "cancel while waiting":
					time.AfterFunc(time.Millisecond, cancel)
				}
				return nil
			})
			want := failure
			if strings.HasPrefix(cause, "cancel") {
				want = context.Canceled
			}
			if !errors.Is(err, want) || last != 3 || len(l.updates) != 3 || cause != "report" && !strings.HasPrefix(err.Error(), "step 4: ") {
				t.Errorf("%s: got %v after step %d and %d updates", cause, err, last, len(l.updates))
			}
		})
	}
}
