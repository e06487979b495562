package run

import (
	"context"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/team"
	"lockstep/lora"
)

// localEngine computes in this process.
type localEngine struct {
	*engine.Engine
	job *Job
}

func (e localEngine) String() string { return e.Memory().String() }

func (e localEngine) hardware() hardware {
	plan := e.Memory()
	h := hardware{kind: plan.Device.Kind, name: plan.Device.Name, packing: plan.Packing}
	if h.kind != "cpu" {
		h.allocated = plan.Total()
	}
	return h
}

func (e localEngine) policy(ctx context.Context, adapter *lora.Weights) (grpo.Policy, error) {
	if adapter == nil {
		return grpo.NewPolicy(e.Engine, nil), nil
	}
	snapshot, err := e.NewSnapshot(ctx, adapter)
	if err != nil {
		return nil, err
	}
	return grpo.NewPolicy(e.Engine, snapshot), nil
}

func (e localEngine) start(ctx context.Context) (grpo.Policy, error) {
	return e.policy(ctx, e.job.loaded)
}

func (e localEngine) trainer(ctx context.Context, checkpoint string) (trainer, error) {
	if checkpoint == "" {
		t, err := e.newTrainer(ctx)
		if err != nil {
			return nil, err
		}
		return &localTrainer{Learner: grpo.NewLearner(e.Engine, t), trainer: t, team: e.job.team}, nil
	}
	state, err := lora.ReadState(checkpoint, e.Sites())
	if err != nil {
		return nil, err
	}
	t, err := e.RestoreTrainer(ctx, state)
	if err != nil {
		return nil, err
	}
	return &localTrainer{Learner: grpo.NewLearner(e.Engine, t), trainer: t, team: e.job.team, first: state.Steps}, nil
}

func (e localEngine) newTrainer(ctx context.Context) (*engine.Trainer, error) {
	if e.job.loaded != nil {
		return e.NewTrainer(ctx, e.job.loaded)
	}
	weights, err := lora.New(e.Sites(), e.job.layout.Config)
	if err != nil {
		return nil, err
	}
	return e.NewTrainer(ctx, weights)
}

type localTrainer struct {
	grpo.Learner
	trainer *engine.Trainer
	team    *team.Team
	first   int
	taken   int // optimizer steps, since then
}

// OptimStep applies the sum of all ranks' gradients.
func (t *localTrainer) OptimStep(ctx context.Context, o engine.AdamW) (engine.Stats, error) {
	if t.team == nil {
		return t.trainer.OptimStep(ctx, o)
	}
	if t.taken%compareWeightsEvery == 0 {
		if err := t.compareWeights(ctx); err != nil {
			return engine.Stats{}, err
		}
	}
	if err := t.trainer.ReduceGradient(ctx, func(addr uintptr, count int) error { return t.team.Sum(ctx, addr, count) }); err != nil {
		return engine.Stats{}, err
	}
	t.taken++
	return t.trainer.OptimStep(ctx, o)
}

func (t *localTrainer) startedAt() int { return t.first }

func (t *localTrainer) state(ctx context.Context, updates int) (trainerState, error) {
	state, err := t.trainer.State(ctx)
	if err != nil {
		return nil, err
	}
	if state.Steps != updates {
		return nil, errMidStep
	}
	return localState{state}, nil
}

func (*localTrainer) prune(context.Context, []int) error { return nil }
func (t *localTrainer) close()                           { t.trainer.Close() }

type localState struct{ *lora.State }

func (s localState) writeCheckpoint(dir, base string, _ int) error { return s.Write(dir, base) }
func (s localState) writeAdapter(dir, base string) error           { return s.Weights.Write(dir, base) }
