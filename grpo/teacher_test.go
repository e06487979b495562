package grpo_test

import (
	"math"
	"slices"
	"strings"
	"testing"

	"lockstep/grpo"
)

func TestATeacherAddsItsLeadToEachTokensAdvantage(t *testing.T) {
	config := oneStep()
	config.ScaleRewards = "none"
	config.Teacher = &scripted{reference: -0.25} // where the sampler has -1
	learner := &scripted{}
	step := learner.step(t, config, "1|0.0")
	assertNear(t, "the better answer", learner.dlogp[0], -(0.5+0.75)/4)
	assertNear(t, "the worse answer", learner.dlogp[1], -0.25/4, -0.25/4, -0.25/4)
	assertNear(t, "divergence", []float64{step.TeacherKL, step.Groups[0].Episodes[1].TeacherKL}, -0.75, -0.75)
}

func TestDistillingNeedsNoGrader(t *testing.T) {
	config, problems, learner := oneStep(), problemsOf("ab|cd"), &scripted{}
	problems[0].Grader = nil
	if err := grpo.Train(t.Context(), learner, byteChat{}, problems, config, nil); err == nil {
		t.Error("problems without a grader were trained on without a teacher")
	}
	config.Teacher = &scripted{reference: -3}
	train(t, learner, byteChat{}, problems, config)
	assertNear(t, "derivatives", learner.dlogp[0], 0.5, 0.5)

	teacher := &scripted{reference: -3}
	var reported []grpo.Group
	evaluation := grpo.Evaluation{Rollout: grpo.Rollout{Teacher: teacher}, Progress: func(g grpo.Group) { reported = append(reported, g) }}
	groups, err := grpo.Evaluate(t.Context(), learner, byteChat{}, slices.Repeat(problems, 40), evaluation)
	check(t, err)
	if len(reported) != 40 || reported[39].Episodes[0].TeacherKL != 2 || teacher.scores != 2 {
		t.Errorf("%d groups were reported after %d calls of the teacher", len(reported), teacher.scores)
	}
	assertNear(t, "divergence", []float64{grpo.Summarize(groups).TeacherKL}, 2)
}

func TestADamagedTeacherEndsTheRun(t *testing.T) {
	config := oneStep()
	config.Teacher = &scripted{reference: float32(math.NaN())}
	learner := &scripted{}
	err := grpo.Train(t.Context(), learner, byteChat{}, problemsOf("1|0"), config, nil)
	if err == nil || !strings.Contains(err.Error(), "teacher") || len(learner.updates) > 0 {
		t.Errorf("got %v after %d updates", err, len(learner.updates))
	}
}
