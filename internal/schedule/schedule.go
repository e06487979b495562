// Package schedule decides what each training step does: which rows it takes, at which learning rate,
// and with which random numbers.
//
// Each of these is a function of the settings and the step's number alone, so there is no state to
// save. Steps count from 1. An epoch takes every row once, and its last batch may be short.
package schedule

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"

	"lockstep/engine"
)

// Config holds the settings that GRPO and SFT share. grpo.Schedule documents them for users, and
// converts to this type.
type Config struct {
	BatchSize   int
	Epochs      int
	MaxSteps    int
	Shuffle     bool
	Seed        uint64
	Optimizer   engine.AdamW
	WarmupSteps int
	Decay       string
}

// Plan is a Config applied to a number of rows. It is not safe for concurrent use.
type Plan struct {
	config        Config
	rows          int
	stepsPerEpoch int
	steps         int

	order      []int // of the rows in orderEpoch
	orderEpoch int
}

// New checks the settings and returns the plan for so many rows.
func New(c Config, rows int) (*Plan, error) {
	switch {
	case rows < 1:
		return nil, errors.New("there is nothing to train on")
	case c.BatchSize < 1:
		return nil, fmt.Errorf("the batch size is %d: it must be at least 1", c.BatchSize)
	case min(c.Epochs, c.MaxSteps, c.WarmupSteps) < 0:
		return nil, errors.New("the numbers of epochs, steps and warm-up steps cannot be negative")
	case c.Epochs == 0 && c.MaxSteps == 0:
		return nil, errors.New("the run has no end: set Epochs or MaxSteps")
	case c.Decay != "constant" && c.Decay != "linear" && c.Decay != "cosine":
		return nil, fmt.Errorf("unknown learning rate decay %q: use constant, linear or cosine", c.Decay)
	}
	p := &Plan{config: c, rows: rows, stepsPerEpoch: (rows-1)/c.BatchSize + 1, steps: math.MaxInt}
	if c.Epochs > 0 && c.Epochs < math.MaxInt/p.stepsPerEpoch {
		p.steps = c.Epochs * p.stepsPerEpoch
	}
	if c.MaxSteps > 0 {
		p.steps = min(p.steps, c.MaxSteps)
	}
	return p, nil
}

// Steps returns the length of the run.
func (p *Plan) Steps() int { return p.steps }

// StepsPerEpoch returns the steps that take every row once.
func (p *Plan) StepsPerEpoch() int { return p.stepsPerEpoch }

// Epoch returns the epoch, from 1, that a step belongs to.
func (p *Plan) Epoch(step int) int { return (step-1)/p.stepsPerEpoch + 1 }

// Batch returns the rows of a step. The caller must not change them.
func (p *Plan) Batch(step int) []int {
	if epoch := p.Epoch(step); epoch != p.orderEpoch {
		p.order = p.epochOrder(epoch)
		p.orderEpoch = epoch
	}
	rest := p.order[(step-1)%p.stepsPerEpoch*p.config.BatchSize:]
	return rest[:min(len(rest), p.config.BatchSize)]
}

func (p *Plan) epochOrder(epoch int) []int {
	if p.config.Shuffle {
		return rand.New(stream(p.config.Seed, forShuffling, epoch, 0)).Perm(p.rows)
	}
	order := make([]int, p.rows)
	for row := range order {
		order[row] = row
	}
	return order
}

// Optimizer returns the optimizer's settings for a step. No step has a rate of zero: the warm-up
// starts one increment above it, and the decay would reach it one step after the last.
func (p *Plan) Optimizer(step int) engine.AdamW {
	optimizer := p.config.Optimizer
	optimizer.LearningRate *= p.rateFactor(step)
	return optimizer
}

func (p *Plan) rateFactor(step int) float64 {
	warmup := p.config.WarmupSteps
	if step <= warmup {
		return float64(step) / float64(warmup)
	}
	progress := float64(step-1-warmup) / float64(p.steps-warmup)
	switch p.config.Decay {
	case "linear":
		return 1 - progress
	case "cosine":
		return (1 + math.Cos(math.Pi*progress)) / 2
	}
	return 1
}

// SamplingSeed returns the seed of one group's completions. Sampling outside training is step 0.
func SamplingSeed(seed uint64, step, group int) uint64 {
	return stream(seed, forSampling, step, group).Uint64()
}

// The purposes that a run's seed serves. Their streams are independent.
const (
	forShuffling = iota
	forSampling
)

func stream(seed, purpose uint64, major, minor int) *rand.ChaCha8 {
	var key [32]byte
	for i, word := range []uint64{seed, purpose, uint64(major), uint64(minor)} {
		binary.LittleEndian.PutUint64(key[8*i:], word)
	}
	return rand.NewChaCha8(key)
}
