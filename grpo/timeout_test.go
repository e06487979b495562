package grpo_test

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"lockstep/engine"
	"lockstep/grpo"
)

// slowDevice is a policy that serves so many requests at once. Sample n takes n+1 seconds, and answers "1".
type slowDevice struct {
	grpo.Policy
	places chan struct{}
}

func (d slowDevice) Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error) {
	d.places <- struct{}{}
	defer func() { <-d.places }()
	select {
	case <-ctx.Done():
	case <-time.After(time.Duration(r.FirstSample+r.Samples) * time.Second):
	}
	return slices.Repeat([]engine.Completion{{Tokens: []int32("1"), Logprobs: []float32{-1}}}, r.Samples), ctx.Err()
}

func (d slowDevice) evaluate(t *testing.T, problems int, r grpo.Rollout) grpo.Summary {
	t.Helper()
	groups, err := grpo.Evaluate(t.Context(), d, byteChat{}, slices.Repeat(problemsOf("?"), problems), grpo.Evaluation{Rollout: r})
	check(t, err)
	return grpo.Summarize(groups)
}

func TestALongFirstTurnTimesOutAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := slowDevice{places: make(chan struct{}, 4)}.evaluate(t, 1, grpo.Rollout{GroupSize: 4, Timeout: 3500 * time.Millisecond})
		if s.Episodes != 4 || s.TimedOut != 1 || s.Unscored != 1 || s.RewardMean != 1 {
			t.Errorf("got %+v", s)
		}
	})
}

func TestTimeDoesNotRunForEpisodesThatAreNotYetOpen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for open, want := range map[int]int{0: 8, 2: 0} {
			s := slowDevice{places: make(chan struct{}, 2)}.evaluate(t, 10, grpo.Rollout{MaxOpen: open, Timeout: 1500 * time.Millisecond})
			if s.TimedOut != want {
				t.Errorf("with MaxOpen %d, %d of 10 episodes timed out, want %d", open, s.TimedOut, want)
			}
		}
	})
}
