package grpo_test

import (
	"errors"
	"strings"
	"testing"

	"lockstep/grpo"
)

// onDemand is a million problems that are made as they are asked for.
type onDemand func(index int) (grpo.Problem, error)

func (onDemand) Len() int                                  { return 1_000_000 }
func (o onDemand) Problem(index int) (grpo.Problem, error) { return o(index) }

func TestProblemsAreReadWhenAStepTakesThem(t *testing.T) {
	gone := errors.New("the file is gone")
	problems := onDemand(func(index int) (grpo.Problem, error) {
		if index >= 2 {
			return grpo.Problem{}, gone
		}
		return problemsOf("1|0")[0], nil
	})
	config := grpo.DefaultConfig()
	config.BatchSize, config.GroupSize, config.MaxSteps, config.Shuffle = 1, 2, 5, false
	err := grpo.Train(t.Context(), new(scripted), byteChat{}, problems, config, nil)
	if !errors.Is(err, gone) || !strings.HasPrefix(err.Error(), "step 3: ") {
		t.Errorf("got %v, want the source's error at step 3", err)
	}
	empty := onDemand(func(int) (grpo.Problem, error) { return grpo.Problem{}, nil })
	if _, err := grpo.Evaluate(t.Context(), new(scripted), byteChat{}, empty, grpo.Evaluation{}); err == nil {
		t.Error("a problem without messages was sampled")
	}
}
