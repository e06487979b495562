package grpo_test

import (
	"math"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"lockstep/grpo"
)

func TestEachMinibatchTakesItsShareOfTheGroups(t *testing.T) {
	learner, config := &scripted{shift: 0.25}, oneStep()
	config.Minibatches, config.UpdatesPerBatch, config.CheckEvery = 2, 2, 0
	config.Loss, config.ScaleRewards = "importance_sampling", "none"
	step := learner.step(t, config, "1|0", "2|0", "3|0", "4|0", "5|5")
	var passes []string
	for _, data := range learner.passes {
		var prompts []int32
		for _, datum := range data {
			prompts = append(prompts, datum.Tokens[0])
		}
		passes = append(passes, string(prompts))
	}
	if !slices.Equal(passes, []string{"1122", "3344", "1122", "3344"}) || step.Updates != 4 || len(learner.updates) != 4 {
		t.Errorf("%d updates trained on %v", step.Updates, passes)
	}
	if step.LogprobGap != 0 || step.Data != 8 || step.Rows != 8 {
		t.Errorf("the gap is %v, with %d sequences and %d rows", step.LogprobGap, step.Data, step.Rows)
	}
	// The last update comes after three, and its minibatch has six tokens.
	weight := math.Exp(0.75) / 6
	assertNear(t, "gradient", slices.Concat(learner.dlogp...), -1.5*weight, 1.5*weight, -2*weight, 2*weight)
}

func TestDriftIsMeasuredWhenATokenIsFirstTrained(t *testing.T) {
	for _, shift := range []float64{0.5, -0.5} {
		config := oneStep()
		config.Minibatches, config.UpdatesPerBatch = 2, 2
		d := (&scripted{shift: float32(shift)}).step(t, config, "1|0", "1|0").Drift
		ratio, above := math.Exp(shift), max(shift, 0)
		assertNear(t, "logprobs", []float64{float64(d.Tokens), d.Mean, d.HalfSquare, d.Entropy}, 4, -shift/2, 0.0625, 1)
		assertNear(t, "ratios", []float64{d.RatioMean, d.RatioDeviation, d.RatioMin, d.RatioMax},
			(1+ratio)/2, math.Abs(ratio-1)/math.Sqrt(3), min(ratio, 1), max(ratio, 1))
		assertNear(t, "clipped", []float64{d.ClippedLow, d.ClippedHigh}, 0.5-above, above)
	}
}

func TestAStepWhoseGroupsAreAllDroppedIsStillReported(t *testing.T) {
	learner, config := &scripted{}, oneStep()
	config.MaxSteps, config.BatchSize, config.Minibatches, config.SkipEmpty = 2, 2, 2, true
	steps := train(t, learner, byteChat{}, problemsOf("1|1", "x|x", "0|0", "1|0"), config)
	if len(steps) != 2 || steps[0].Updates != 0 || steps[1].Updates != 1 || len(learner.updates) != 1 {
		t.Fatalf("%d updates were taken in %+v", len(learner.updates), steps)
	}
	if s := steps[0]; s.Episodes != 4 || s.RewardMean != 1 || s.Loss != 0 || s.GradNorm != 0 || s.Drift != (grpo.Drift{}) {
		t.Errorf("the empty step is %+v", s)
	}
	if steps[1].LogprobGap != 0 {
		t.Errorf("the first minibatch with data has the gap %v", steps[1].LogprobGap)
	}
}

func TestTurnsGroupsAndTrainedSequencesGiveAHeartbeat(t *testing.T) {
	var beats atomic.Int32
	config := oneStep()
	config.Heartbeat = func() { beats.Add(1) }
	(&scripted{}).step(t, config, "1|0", "5|5")
	// Each group is sampled in one request, and only the first has sequences to train on.
	if got := beats.Load(); got != 2+2+2 {
		t.Errorf("there were %d", got)
	}
}

func TestSummedLosses(t *testing.T) {
	// Both tokens have fallen by 1 since they were sampled, and their advantages are 1 and -1.
	tests := map[string][]float64{"cispo": {-0.5, 0.5}, "dro": {-1 - 0.25, 1 - 0.25}}
	for loss, want := range tests {
		learner, config := &scripted{gap: -1}, oneStep()
		config.Aggregation, config.ScaleRewards, config.Loss, config.CispoFloor, config.DROBeta = "sum", "none", loss, 0.5, 0.25
		learner.step(t, config, "2|0")
		assertNear(t, loss, slices.Concat(learner.dlogp...), want...)
	}
}

func TestImpossibleUpdatesAreRefused(t *testing.T) {
	tests := map[string]func(*grpo.Config){
		"Minibatches":  func(c *grpo.Config) { c.Minibatches = c.BatchSize + 1 },
		"MaxStaleness": func(c *grpo.Config) { c.MaxStaleness = -1 },
		"CispoFloor":   func(c *grpo.Config) { c.Loss, c.CispoFloor = "cispo", 6 },
		"DROBeta":      func(c *grpo.Config) { c.Loss, c.DROBeta = "dro", math.NaN() },
		"short batch":  func(c *grpo.Config) { c.DropLast = true },
	}
	for want, change := range tests {
		config := oneStep()
		change(&config)
		if err := grpo.Train(t.Context(), &scripted{}, byteChat{}, problemsOf("1|0"), config, nil); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error about %s", err, want)
		}
	}
}
