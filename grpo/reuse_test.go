package grpo_test

import (
	"fmt"
	"math"
	"testing"

	"lockstep/grpo"
)

// reuseOf trains for six steps, and describes each as "gap/reused share".
func reuseOf(t *testing.T, learner *scripted, checkEvery int) string {
	t.Helper()
	config := oneStep()
	config.MaxSteps, config.CheckEvery = 6, checkEvery
	var steps []string
	check(t, grpo.Train(t.Context(), learner, byteChat{}, problemsOf("1|0"), config, func(s grpo.Step) error {
		steps = append(steps, fmt.Sprintf("%v/%v", s.LogprobGap, s.Reused))
		return nil
	}))
	return fmt.Sprint(steps)
}

func TestReuseIsCheckedAtTheFirstAndEveryNthStep(t *testing.T) {
	if got, want := reuseOf(t, &scripted{reuses: true}, 3), "[0/1 NaN/1 0/1 NaN/1 NaN/1 0/1]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestWithoutReuseEveryStepIsChecked(t *testing.T) {
	const want = "[0/0 0/0 0/0 0/0 0/0 0/0]"
	if got := reuseOf(t, &scripted{reuses: true}, 0); got != want {
		t.Errorf("switched off: got %s, want %s", got, want)
	}
	if got := reuseOf(t, &scripted{}, 3); got != want {
		t.Errorf("with an engine that cannot: got %s, want %s", got, want)
	}
}

func TestAGapEndsTheReuse(t *testing.T) {
	learner := &scripted{reuses: true}
	// Only the third step has a gap.
	learner.onUpdate = func() { learner.gap = map[int]float32{2: 0.5}[len(learner.updates)] }
	if got, want := reuseOf(t, learner, 3), "[0/1 NaN/1 0.5/0 0/0 0/0 0/0]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
	if !learner.requests[2].Train || learner.requests[3].Train {
		t.Error("the sampler should record until the gap, and not after it")
	}
}

func TestALogprobThatIsNotANumberIsAGap(t *testing.T) {
	learner := &scripted{reuses: true, gap: float32(math.NaN())}
	learner.onUpdate = func() { learner.gap = 0 }
	if got, want := reuseOf(t, learner, 3), "[+Inf/0 0/0 0/0 0/0 0/0 0/0]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
