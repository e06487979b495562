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
	SameOrder   bool
	DropLast    bool
	Seed        uint64
	Optimizer   engine.AdamW
	WarmupSteps int
	Decay       string
}

// Plan is a Config applied to a number of rows. Only one goroutine at a time may call Batch.
type Plan struct {
	config        Config
	rows          int
	stepsPerEpoch int
	steps         int

	order      []int32 // of the rows in orderEpoch, if they are shuffled
	orderEpoch int
}

// New checks the settings and returns the plan for so many rows.
func New(c Config, rows int) (*Plan, error) {
	switch {
	case rows < 1:
		return nil, errors.New("there is nothing to train on")
	case rows > math.MaxInt32:
		return nil, fmt.Errorf("there are %d rows, more than the limit of %d", rows, math.MaxInt32)
	case c.BatchSize < 1:
		return nil, fmt.Errorf("the batch size is %d: it must be at least 1", c.BatchSize)
	case c.DropLast && rows < c.BatchSize:
		return nil, fmt.Errorf("the %d rows do not fill a batch of %d, and a short batch is dropped: lower the batch size", rows, c.BatchSize)
	case min(c.Epochs, c.MaxSteps, c.WarmupSteps) < 0:
		return nil, errors.New("the numbers of epochs, steps and warm-up steps cannot be negative")
	case c.Epochs == 0 && c.MaxSteps == 0:
		return nil, errors.New("the run has no end: set Epochs or MaxSteps")
	case c.Decay != "constant" && c.Decay != "linear" && c.Decay != "cosine":
		return nil, fmt.Errorf("unknown learning rate decay %q: use constant, linear or cosine", c.Decay)
	}
	p := &Plan{config: c, rows: rows, stepsPerEpoch: (rows-1)/c.BatchSize + 1, steps: math.MaxInt}
	if c.DropLast {
		p.stepsPerEpoch = rows / c.BatchSize
	}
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

// Batch returns the rows of a step.
func (p *Plan) Batch(step int) []int {
	epoch := p.Epoch(step)
	if p.config.SameOrder {
		epoch = 1
	}
	if p.config.Shuffle && epoch != p.orderEpoch {
		p.shuffle(epoch)
	}
	first := (step - 1) % p.stepsPerEpoch * p.config.BatchSize
	batch := make([]int, min(p.rows-first, p.config.BatchSize))
	for i := range batch {
		if batch[i] = first + i; p.config.Shuffle {
			batch[i] = int(p.order[first+i])
		}
	}
	return batch
}

// shuffle is rand.Perm in place and in half the memory, which counts with millions of rows.
func (p *Plan) shuffle(epoch int) {
	if p.order == nil {
		p.order = make([]int32, p.rows)
	}
	for row := range p.order {
		p.order[row] = int32(row)
	}
	random := rand.New(stream(p.config.Seed, forShuffling, epoch, 0))
	random.Shuffle(p.rows, func(i, j int) { p.order[i], p.order[j] = p.order[j], p.order[i] })
	p.orderEpoch = epoch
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
