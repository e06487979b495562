package run

import (
	"context"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/resident"
	"lockstep/lora"
)

// Engine is where one of a job's models computes: in this process, or at engine.url.
type Engine interface {
	// String describes it to the user.
	String() string
	hardware() hardware
	// policy returns the model with one of the job's adapters, or the base if that is nil.
	policy(ctx context.Context, adapter *lora.Weights) (grpo.Policy, error)
	// start returns the model with the weights that the job's settings name.
	start(ctx context.Context) (grpo.Policy, error)
	// trainer goes on from a checkpoint's folder or, given "", starts as the job's settings say.
	trainer(ctx context.Context, checkpoint string) (trainer, error)
}

// hardware is what a run's manifest records of its engine.
type hardware struct {
	kind, name string
	packing    engine.Packing
	allocated  int // bytes on a GPU, all taken at the start
}

// memoryBytes returns what the run holds on its GPU, or else what this process has resident, or 0 if that is unknown.
func (h hardware) memoryBytes() int {
	if h.allocated > 0 {
		return h.allocated
	}
	bytes, _ := resident.Now()
	return bytes
}

// trainer is an adapter in training.
type trainer interface {
	grpo.Learner
	// startedAt returns the optimizer steps that it had taken when it was made.
	startedAt() int
	// state returns errMidStep unless the trainer has taken so many optimizer steps.
	state(ctx context.Context, updates int) (trainerState, error)
	// prune frees what lies outside the run's folder, of checkpoints other than those of the steps that are left.
	prune(ctx context.Context, left []int) error
	close()
}

// trainerState is a trainer between two steps. base names its model.
type trainerState interface {
	writeCheckpoint(dir, base string, step int) error
	writeAdapter(dir, base string) error
}
