package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"lockstep/kernels"
	"lockstep/model"
)

// LearnOptions varies the learning task. The zero value is the standard run.
type LearnOptions struct {
	Steps int
	Seed  uint64 // of the model, the adapter and the samples
}

// LearnReport is the result of Learn.
type LearnReport struct {
	Header
	Before float64  `json:"reward_before"` // in the first step, which samples from the base model
	After  float64  `json:"reward_after"`  // the mean over the last few steps
	Steps  []Update `json:"steps"`
}

const (
	// taskKeys is the number of different right answers. A policy that ignores its prompt earns 1/taskKeys at best.
	taskKeys = 4
	// requiredRise is out of such a policy's reach.
	requiredRise = 0.5
	// lastSteps are averaged for the final reward.
	lastSteps = 5
)

var errNoLearning = errors.New("the model did not learn")

// Learn trains a tiny model with random weights by GRPO, and fails unless the mean reward rises by
// 0.5. The model must repeat the first token of its prompt, which it can see only through attention.
func Learn(ctx context.Context, device kernels.Backend, o LearnOptions) (*LearnReport, error) {
	if o.Steps < 0 {
		return nil, errors.New("the number of steps cannot be negative")
	}
	c := shapes()["tiny"]
	t, err := recallTask(c.Vocab, o.Seed).start(ctx, device, c, model.RandomWeights(o.Seed))
	if err != nil {
		return nil, err
	}
	defer t.engine.Close()
	report := &LearnReport{Header: newHeader("learn", device)}
	report.Steps, err = t.run(ctx, cmp.Or(o.Steps, 40), t.grpoGradient)
	if len(report.Steps) > 0 {
		report.Before = report.Steps[0].Reward
		last := report.Steps[max(0, len(report.Steps)-lastSteps):]
		for _, u := range last {
			report.After += u.Reward / float64(len(last))
		}
	}
	if err == nil && report.After < report.Before+requiredRise {
		err = fmt.Errorf("%w: its reward went from %.3f to %.3f, and must rise by %v", errNoLearning, report.Before, report.After, requiredRise)
	}
	return report, err
}

// recallTask has prompts of a key, a distractor and a fixed last token.
func recallTask(vocab int, seed uint64) job {
	return job{
		groups: 2 * taskKeys, samples: 16, promptTokens: 3, newTokens: 3, rank: 16, learningRate: 2e-3, seed: seed,
		prompt: func(rng *rand.Rand, group int) []int32 {
			return []int32{int32(group % taskKeys), int32(taskKeys + rng.IntN(vocab-taskKeys)), taskKeys}
		},
		reward: func(prompt, completion []int32) float64 {
			return share(completion, func(token int32) bool { return token == prompt[0] })
		},
	}
}

func (r *LearnReport) String() string {
	lines := []string{"step\treward\tgrad norm"}
	for i, u := range r.Steps {
		if i == 0 || u.Step%5 == 0 || i == len(r.Steps)-1 {
			lines = append(lines, fmt.Sprintf("%d\t%.3f\t%.3g", u.Step, u.Reward, u.GradNorm))
		}
	}
	return fmt.Sprintf("a tiny model learns to repeat a token of its prompt on %v\n%s\nreward %.3f before, %.3f after\n%s%v",
		r.Device, table(lines), r.Before, r.After, agreement(r.Steps), r.Comparison)
}

func (r *LearnReport) workload() string { return fmt.Sprint(len(r.Steps), " steps") }

func (r *LearnReport) figures() []figure {
	total := figure{name: "all steps"}
	for _, u := range r.Steps {
		total.seconds += u.Seconds
	}
	return []figure{total}
}
