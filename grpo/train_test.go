package grpo_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"strings"
	"testing"

	"lockstep/grpo"
)

func TestAdvantages(t *testing.T) {
	tests := []struct {
		scale    string
		prompts  []string
		want     []float64
		unscored int
	}{
		{"group", []string{"1|0|0|0"}, []float64{1.499700, -0.499900, -0.499900, -0.499900}, 0},
		{"group", []string{"1|null|0|0"}, []float64{1.154501, 0, -0.577250, -0.577250}, 1},
		{"group", []string{"1|NaN|0|0"}, []float64{1.154501, 0, -0.577250, -0.577250}, 1},
		{"group", []string{"1|Inf|0|0"}, []float64{1.154501, 0, -0.577250, -0.577250}, 1},
		{"group", []string{"null|null|null|null"}, []float64{0, 0, 0, 0}, 4},
		{"group", []string{"1|null"}, []float64{0, 0}, 1},
		{"group", []string{"-1e200|0|0|0"}, []float64{-1.5, 0.5, 0.5, 0.5}, 0},
		{"batch", []string{"1e308|1e308|1e308|0"}, []float64{0.5, 0.5, 0.5, -1.5}, 0},
		{"none", []string{"3|0", "0|1"}, []float64{1.5, -1.5, -0.5, 0.5}, 0},
		// The deviation of (1, 0, 0, 0) is 0.5.
		{"batch", []string{"1|0", "0|0|null"}, []float64{0.999800, -0.999800, 0, 0, 0}, 1},
	}
	for _, test := range tests {
		config := oneStep()
		config.ScaleRewards = test.scale
		step := new(scripted).step(t, config, test.prompts...)
		var got []float64
		for _, group := range step.Groups {
			for _, episode := range group.Episodes {
				got = append(got, episode.Advantage)
			}
		}
		assertNear(t, test.prompts[0], got, test.want...)
		if step.Unscored != test.unscored || step.FailedRewards != test.unscored || math.IsNaN(step.Loss) {
			t.Errorf("%v: %d unscored, %d failed, loss %v", test.prompts, step.Unscored, step.FailedRewards, step.Loss)
		}
	}
}

func TestAggregations(t *testing.T) {
	const a = 0.707007 // the advantage of rewards (1, 0)
	tests := []struct {
		aggregation       string
		loss, short, long float64
	}{
		{"token", 0.353503, -a / 4, a / 4},
		{"sequence", 0, -a / 2, a / 6},
		{"constant", 0.088376, -a / 16, a / 16},
	}
	for _, test := range tests {
		config := oneStep()
		config.Aggregation = test.aggregation
		config.MaxTokens = 8
		var learner scripted
		step := learner.step(t, config, "1|0.0")
		assertNear(t, test.aggregation+" loss", []float64{step.Loss}, test.loss)
		assertNear(t, test.aggregation+" gradient", slices.Concat(learner.dlogp...), test.short, test.long, test.long, test.long)
	}
}

func TestLaterUpdatesCompareWithTheSampler(t *testing.T) {
	// In the second update every ratio is 2, and a token weighs ±0.5 / 2.
	tests := map[string][]float64{"ppo": {0, 0.5}, "importance_sampling": {-0.5, 0.5}, "cispo": {-0.375, 0.375}}
	for loss, want := range tests {
		config := oneStep()
		config.Loss = loss
		config.CispoCap = 1.5
		config.ScaleRewards = "none"
		config.UpdatesPerBatch = 2
		learner := scripted{shift: math.Ln2}
		step := learner.step(t, config, "1|0")
		assertNear(t, loss, slices.Concat(learner.dlogp...), want...)
		if len(learner.updates) != 2 || step.LogprobGap != 0 {
			t.Errorf("%s: %d updates, gap %v", loss, len(learner.updates), step.LogprobGap)
		}
	}
}

func TestEachClipBoundGuardsItsOwnSide(t *testing.T) {
	config := oneStep()
	config.ScaleRewards = "none"
	config.ClipLow = 0.2
	config.ClipHigh = 0.4
	for ratio, want := range map[float64][]float64{1.3: {-0.325, 0.325}, 0.7: {-0.175, 0}} {
		learner := scripted{gap: float32(math.Log(ratio))}
		learner.step(t, config, "1|0")
		assertNear(t, "gradient", slices.Concat(learner.dlogp...), want...)
	}
}

func TestKLPenaltyReachesEpisodesWithoutAdvantage(t *testing.T) {
	config := oneStep()
	config.KLPenalty = 0.5
	learner := scripted{reference: -1.5}
	step := learner.step(t, config, "1|1")
	assertNear(t, "KL and loss", []float64{step.KL, step.Loss}, 0.106531, 0.106531/2)
	assertNear(t, "gradient", slices.Concat(learner.dlogp...), 0.393469/4, 0.393469/4)

	config.Reference = &scripted{reference: -1}
	assertNear(t, "KL from a given reference", []float64{learner.step(t, config, "1|1").KL}, 0)
}

func TestWithoutKLEqualRewardsCountButAreNotComputed(t *testing.T) {
	config := oneStep()
	config.ScaleRewards = "none"
	var learner scripted
	// Three times 0.1, divided by 3, is not 0.1.
	step := learner.step(t, config, ".1|.1|.1", "1|0")
	assertNear(t, "gradient", slices.Concat(learner.dlogp...), -0.5/8, 0.5/8)
	if learner.scores != 0 || !math.IsNaN(step.KL) || step.TokensSampled != 8 {
		t.Errorf("%d reference passes, KL %v, %d tokens", learner.scores, step.KL, step.TokensSampled)
	}
}

func TestTheGapIsMeasuredWhetherOrNotAnythingIsTrained(t *testing.T) {
	for _, prompt := range []string{"1|0", "1|1", "1 |0 "} {
		config := oneStep()
		config.MaskTruncated = true
		learner := scripted{gap: -0.25}
		step := learner.step(t, config, prompt)
		if step.LogprobGap != 0.25 || len(learner.updates) != 1 || math.IsNaN(step.Loss) {
			t.Errorf("%q: gap %v, %d updates, loss %v", prompt, step.LogprobGap, len(learner.updates), step.Loss)
		}
	}
}

func TestAMaskedEpisodeStillSetsTheBaseline(t *testing.T) {
	// The mean is 2. The masked episode counts as a sequence, but has no tokens.
	for aggregation, divisor := range map[string]float64{"token": 2, "sequence": 3} {
		config := oneStep()
		config.ScaleRewards = "none"
		config.Aggregation = aggregation
		config.MaskTruncated = true
		var learner scripted
		learner.step(t, config, "1|0|5 ")
		assertNear(t, aggregation, slices.Concat(learner.dlogp...), 1/divisor, 2/divisor)
	}
}

func TestSettingsReachTheEngine(t *testing.T) {
	config := oneStep()
	config.MaxSteps = 2
	config.WarmupSteps = 2
	config.Rollout = grpo.Rollout{GroupSize: 2, MaxTokens: 9, Temperature: 0.5, TopP: 0.75, TopK: 3}
	var learner scripted
	learner.step(t, config, "1|0", "1|0")
	seeds := map[uint64]bool{}
	for _, r := range learner.requests {
		seeds[r.Seed] = true
		if r.Samples != 2 || r.MaxTokens != 9 || r.Temperature != 0.5 || r.TopP != 0.75 || r.TopK != 3 {
			t.Errorf("got the request %+v", r)
		}
	}
	if len(seeds) != 4 {
		t.Errorf("two groups in two steps had %d seeds", len(seeds))
	}
	datum := learner.passes[0][0]
	if string(datum.Tokens) != "1|01" || slices.Index(datum.Mask, true) != 3 || datum.Temperature != 0.5 {
		t.Errorf("got the datum %+v", datum)
	}
	assertNear(t, "rates", []float64{learner.updates[0].LearningRate, learner.updates[1].LearningRate}, 5e-5, 1e-4)
}

func TestCancellingNeverLeavesHalfAStep(t *testing.T) {
	config := oneStep()
	config.MaxSteps = 5
	config.UpdatesPerBatch = 3
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	learner := scripted{onUpdate: cancel}
	reported := 0
	err := grpo.Train(ctx, &learner, byteChat{}, problemsOf("1|0"), config, func(grpo.Step) error {
		reported++
		return nil
	})
	if !errors.Is(err, context.Canceled) || reported != 1 || len(learner.updates) != 3 {
		t.Errorf("got %v after %d steps and %d updates", err, reported, len(learner.updates))
	}
}

func TestAReportCanEndTheRun(t *testing.T) {
	config := oneStep()
	config.MaxSteps = 5
	enough := errors.New("enough")
	var learner scripted
	err := grpo.Train(t.Context(), &learner, byteChat{}, problemsOf("1|0"), config, func(grpo.Step) error { return enough })
	if !errors.Is(err, enough) || len(learner.updates) != 1 {
		t.Errorf("got %v after %d updates", err, len(learner.updates))
	}
}

func TestMistakesAreNamed(t *testing.T) {
	twice := grpo.Rewards{{Name: "a", Score: asNumber}, {Name: "a", Score: asNumber}}
	tests := map[string]func(*grpo.Config, grpo.ProblemList){
		"Epochs or MaxSteps":  func(c *grpo.Config, _ grpo.ProblemList) { c.MaxSteps = 0 },
		"batch size":          func(c *grpo.Config, _ grpo.ProblemList) { c.BatchSize = 0 },
		"GroupSize":           func(c *grpo.Config, _ grpo.ProblemList) { c.GroupSize = 0 },
		`Loss is "dapo"`:      func(c *grpo.Config, _ grpo.ProblemList) { c.Loss = "dapo" },
		`decay "step"`:        func(c *grpo.Config, _ grpo.ProblemList) { c.Decay = "step" },
		"MaxTokens":           func(c *grpo.Config, _ grpo.ProblemList) { c.Aggregation = "constant" },
		"KLPenalty":           func(c *grpo.Config, _ grpo.ProblemList) { c.KLPenalty = math.NaN() },
		"problem 1: it needs": func(_ *grpo.Config, p grpo.ProblemList) { p[1].Grader = nil },
		`are named "a"`:       func(_ *grpo.Config, p grpo.ProblemList) { p[0].Grader = twice },
		"problem 1: no room":  func(_ *grpo.Config, p grpo.ProblemList) { p[1].Messages[0].Content = "refuse" },
	}
	for want, spoil := range tests {
		config, problems := oneStep(), problemsOf("1|0", "1|0")
		spoil(&config, problems)
		err := grpo.Train(t.Context(), new(scripted), byteChat{}, problems, config, nil)
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want an error with %q", err, want)
		}
	}
}
