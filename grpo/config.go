package grpo

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/engine"
)

// Config holds a run's settings. Start from [DefaultConfig], and set Epochs or MaxSteps.
type Config struct {
	Schedule
	Rollout
	Objective
	// UpdatesPerBatch is the number of passes over each batch.
	UpdatesPerBatch int
	// Minibatches is the optimizer steps of a pass, each on its share of the groups; 0 means 1.
	Minibatches int
	// SkipEmpty takes no optimizer step for a minibatch that has nothing to train on. The step still counts.
	SkipEmpty bool
	// MaxStaleness, if positive, has the batches of so many later steps played while a step waits or trains. Each
	// turn takes the newest weights, so a token is at most so many steps old, and the run depends on timing.
	// It needs a second snapshot in engine.Limits, and the sampler's forward pass is not reused.
	MaxStaleness int
	// Reference is the policy that the KL penalty keeps the learner near; nil is the base model.
	Reference Policy
	// CheckEvery, if positive, lets the engine reuse the sampler's forward pass in the update (it also needs
	// engine.Limits.StepTokens). Step 1 and every so many steps then score one group afresh, and a gap ends
	// the reuse. With 0 nothing is reused, and every step checks all that it trains on.
	CheckEvery int
	// StepsDone is the steps that the learner has already taken. Train goes on with the next, and given the
	// trainer's State and the engine's Packing of that time, ends with the bits of an unbroken run,
	// unless MaxStaleness is positive.
	StepsDone int
}

// Schedule says which problems each step takes, and at which learning rate.
type Schedule struct {
	BatchSize   int // problems a step; an epoch's last batch may have fewer
	Epochs      int // 0 repeats the problems until MaxSteps
	MaxSteps    int // 0 means no limit
	Shuffle     bool
	SameOrder   bool         // every epoch is shuffled like the first
	DropLast    bool         // an epoch leaves out its last batch if that is short
	Seed        uint64       // of the order and the samples
	Optimizer   engine.AdamW // with the peak learning rate
	WarmupSteps int
	Decay       string // of the rate after the warm-up: "constant", "linear" or "cosine"
}

// Objective says how rewards become a loss.
type Objective struct {
	Estimator         string  // of advantages: "grpo", "reinforce" or "gae"
	Lambda            float64 // what gae multiplies the advantage by, for each turn before the last
	Loss              string  // "ppo", "importance_sampling", "cispo" or "dro"
	ClipLow, ClipHigh float64 // ppo clips the ratio to [1 - ClipLow, 1 + ClipHigh]
	CispoFloor        float64 // cispo's smallest ratio
	CispoCap          float64 // cispo's largest ratio
	DROBeta           float64 // the weight of dro's penalty on leaving the sampler's logprob
	ScaleRewards      string  // by the deviation of the "group" or the "batch", or "none"
	Aggregation       string  // "token", "sequence", "constant" or "sum"
	KLPenalty         float64 // 0 also saves the reference's forward pass
	MaskTruncated     bool    // episodes that reach a limit on length or time carry no loss
}

// DefaultConfig returns the defaults of a project's config.yml, with 8 problems a step.
func DefaultConfig() Config {
	return Config{
		Schedule: Schedule{
			BatchSize: 8,
			Shuffle:   true,
			Optimizer: engine.AdamW{LearningRate: 1e-4, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8, GradClip: 1},
			Decay:     "constant",
		},
		Rollout: Rollout{GroupSize: 4, Temperature: 1, TopP: 1},
		Objective: Objective{
			Estimator:    "grpo",
			Lambda:       0.95,
			Loss:         "ppo",
			ClipLow:      0.2,
			ClipHigh:     0.2,
			CispoCap:     5,
			DROBeta:      0.05,
			ScaleRewards: "group",
			Aggregation:  "token",
			KLPenalty:    0.01,
		},
		UpdatesPerBatch: 1,
		CheckEvery:      10,
	}
}

// check leaves the schedule to its package, and the sampler's and optimizer's settings to the engine.
func (c Config) check() error {
	switch {
	case c.GroupSize < 1:
		return fmt.Errorf("GroupSize is %d: advantages compare a group's episodes, so use 2 or more", c.GroupSize)
	case c.UpdatesPerBatch < 1:
		return fmt.Errorf("UpdatesPerBatch is %d: it must be at least 1", c.UpdatesPerBatch)
	case min(c.CheckEvery, c.StepsDone, c.Minibatches, c.MaxStaleness) < 0:
		return errors.New("CheckEvery, StepsDone, Minibatches and MaxStaleness cannot be negative")
	case c.Minibatches > c.BatchSize:
		return fmt.Errorf("there are %d Minibatches for a BatchSize of %d: each needs at least one group", c.Minibatches, c.BatchSize)
	case !(min(c.ClipLow, c.ClipHigh, c.KLPenalty) >= 0):
		return errors.New("ClipLow, ClipHigh and KLPenalty cannot be negative")
	case c.Estimator == "gae" && !(c.Lambda >= 0 && c.Lambda <= 1):
		return fmt.Errorf("the estimator's Lambda is %v: it must be from 0 to 1", c.Lambda)
	case c.Loss == "cispo" && !(c.CispoCap > 0):
		return fmt.Errorf("CispoCap is %v: it must be positive, and 5 is usual", c.CispoCap)
	case c.Loss == "cispo" && !(c.CispoFloor >= 0 && c.CispoFloor <= c.CispoCap):
		return fmt.Errorf("CispoFloor is %v: it must be from 0 to CispoCap, which is %v", c.CispoFloor, c.CispoCap)
	case c.Loss == "dro" && !(c.DROBeta >= 0):
		return fmt.Errorf("DROBeta is %v: it cannot be negative", c.DROBeta)
	case c.Aggregation == "constant" && c.MaxTokens < 1:
		return errors.New("the constant aggregation divides by MaxTokens: set it")
	}
	return errors.Join(
		oneOf("Estimator", c.Estimator, "grpo", "reinforce", "gae"),
		oneOf("Loss", c.Loss, "ppo", "importance_sampling", "cispo", "dro"),
		oneOf("ScaleRewards", c.ScaleRewards, "group", "batch", "none"),
		oneOf("Aggregation", c.Aggregation, "token", "sequence", "constant", "sum"),
	)
}

func oneOf(field, value string, choices ...string) error {
	if slices.Contains(choices, value) {
		return nil
	}
	return fmt.Errorf("%s is %q: use one of %s", field, value, strings.Join(choices, ", "))
}
