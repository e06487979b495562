package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"lockstep/internal/checkpoint"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
	"lockstep/internal/runs"
)

// leastCheckpoints leaves one to fall back on if the newest is damaged.
const leastCheckpoints = 2

// errMidStep is why a run that failed may have nothing to save.
var errMidStep = errors.New("the adapter is not that of a logged step")

func (t *training) checkpointsDir() string { return filepath.Join(t.run.Folder, runs.CheckpointsDir) }
func (t *training) adapterDir() string     { return filepath.Join(t.run.Folder, runs.AdapterDir) }

func (t *training) isSaveStep(step int) bool {
	return project.Due(t.Config.Trainer.SaveStep, step, t.plan.StepsPerEpoch())
}

func (t *training) saveIfDue(ctx context.Context) error {
	interval := t.Config.Trainer.SaveInterval
	if !t.isSaveStep(t.manifest.StepsDone) && (interval == 0 || time.Since(t.savedAt) < interval) {
		return nil
	}
	state, err := t.state(ctx)
	if err != nil {
		return err
	}
	return t.saveCheckpoint(ctx, state)
}

// state returns the trainer's, if that is of the last step that was logged.
func (t *training) state(ctx context.Context) (trainerState, error) {
	return t.trainer.state(context.WithoutCancel(ctx), t.updates)
}

func (t *training) saveCheckpoint(ctx context.Context, state trainerState) error {
	step, keep := t.manifest.StepsDone, t.Config.Trainer.KeepCheckpoints
	if step > t.savedStep {
		if keep == 0 && (t.isSaveStep(step) || step == t.plan.Steps()) && !slices.Contains(t.kept, step) {
			t.kept = append(t.kept, step)
		}
		// The logs come first, so that a checkpoint never points past their ends.
		err := metrics.Sync(t.run.Folder)
		if err == nil {
			err = checkpoint.Write(t.checkpointsDir(), step, savedRun{Logs: t.logs, Run: t.manifest, Kept: t.kept},
				func(folder string) error { return state.writeCheckpoint(folder, t.manifest.Model, step) })
		}
		if err != nil {
			return fmt.Errorf("saving the checkpoint of step %d: %w", step, err)
		}
		t.savedStep, t.savedAt = step, time.Now()
	}
	if err := t.prune(context.WithoutCancel(ctx)); err != nil {
		t.console.Printf("warning: an old checkpoint could not be removed: %v", err)
	}
	return t.listCheckpoints()
}

func (t *training) prune(ctx context.Context) error {
	keep := t.Config.Trainer.KeepCheckpoints
	wanted := func(step int) bool { return keep == 0 && (t.isSaveStep(step) || slices.Contains(t.kept, step)) }
	if err := checkpoint.Prune(t.checkpointsDir(), cmp.Or(keep, leastCheckpoints), wanted); err != nil {
		return err
	}
	left, err := checkpoint.Steps(t.checkpointsDir())
	if err != nil {
		return err
	}
	return t.trainer.prune(ctx, left)
}

// saveAll writes the checkpoint and the adapter of the last step that was logged.
func (t *training) saveAll(ctx context.Context) error {
	state, err := t.state(ctx)
	if err != nil {
		return err
	}
	if err := t.saveCheckpoint(ctx, state); err != nil {
		return err
	}
	if err := state.writeAdapter(t.adapterDir(), t.manifest.Model); err != nil {
		return fmt.Errorf("saving the adapter in %s: %w", t.adapterDir(), err)
	}
	t.console.Printf("saved the adapter of step %d in %s", t.manifest.StepsDone, t.adapterDir())
	return nil
}

// end records how the run ended, which was with cause, and says how to go on if there is more to do.
func (t *training) end(cause error) error {
	m := &t.manifest
	switch {
	case cause == nil:
		m.Status = runs.Finished
		return t.run.Write(runs.ManifestFile, m)
	case errors.Is(cause, context.Canceled):
		m.Status = runs.Interrupted
		_ = t.listCheckpoints() // only a name changes
		cause = fmt.Errorf("interrupted after step %d of %d", m.StepsDone, m.Steps)
	case errors.Is(cause, syscall.ENOSPC), errors.Is(cause, syscall.EDQUOT):
		cause = fmt.Errorf("%w\nThe disk is full: free some space, or lower trainer.keep_checkpoints", cause)
		fallthrough
	default:
		m.Status, m.Error = runs.Failed, t.console.Blank(cause.Error())
	}
	_ = t.run.Write(runs.ManifestFile, m) // without it the run reads as killed, and resumes all the same
	if t.savedStep == 0 || errors.Is(cause, errNothingScored) {
		return cause
	}
	return fmt.Errorf("%w\n%s goes on from %s", cause, t.resumeCommand(), checkpoint.Folder(t.checkpointsDir(), t.savedStep))
}

func (j *Job) resumeCommand() string {
	if j.Config.Platoon != nil {
		return "The same command"
	}
	return "The same command with --resume"
}
