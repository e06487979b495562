package run

import (
	"fmt"
	"os"
	"strings"

	"lockstep/internal/project"
	"lockstep/internal/runs"
	"lockstep/internal/staging"
)

// servicePath returns load_checkpoint_path if the job starts from that, and it names weights on a service.
func (j *Job) servicePath() string {
	if p := j.Config.Platoon; p != nil && j.Config.Model.Adapter == "" && strings.HasPrefix(p.StartFrom, "tinker://") {
		return p.StartFrom
	}
	return ""
}

// followStartFrom makes load_checkpoint_path the model's adapter, unless one is named already. A run that has begun
// stays with what it began from, and uses its own copy, because it may have outlived the original.
func (j *Job) followStartFrom() (err error) {
	const key = "checkpoint.load_checkpoint_path"
	p, adapter := j.Config.Platoon, &j.Config.Model.Adapter
	if p == nil || *adapter != "" {
		return nil
	}
	switch folder := j.folder(j.target.Output, j.modelIndex); {
	case j.trains() && hasBegun(folder):
		if _, err := os.Stat(inputAdapter(folder, "model")); err == nil {
			*adapter = inputAdapter(folder, "model")
		}
		if p.StartFrom != "" {
			j.notify([]string{fmt.Sprintf("%s: %s does not decide the weights, as the run in %s has begun and is resumed; "+
				"another trial_name starts from it", j.project.Position(key), key, folder)})
		}
	case j.servicePath() != "" && !j.isRemote():
		err = fmt.Errorf("is %.200s, which only its service has: set tinker_base_url, or name a checkpoint's folder", p.StartFrom)
	case j.servicePath() == "" && p.StartFrom != "":
		if *adapter, err = runs.AdapterOf(j.dir, p.StartFrom); err != nil {
			err = fmt.Errorf("cannot be used: %w", err)
		} else if _, err = os.Stat(*adapter); err != nil {
			*adapter, err = "", fmt.Errorf("is %s, which is no checkpoint, adapter or run: %w", p.StartFrom, err)
		}
	}
	if err != nil {
		return fmt.Errorf("%s: %s %w", j.project.Position(key), key, err)
	}
	return nil
}

// dropUnusedInput removes the adapter that a try without a step began with, as this one may start from another.
func (t *training) dropUnusedInput() error {
	kept := inputAdapter(t.run.Folder, "model")
	if t.Config.Platoon == nil || hasBegun(t.run.Folder) || sameFolder(kept, t.Config.Model.Adapter) {
		return nil
	}
	return staging.Remove(kept)
}

// keepWarmup lets a run whose warm-up is a share of its steps be made longer.
func (j *Job) keepWarmup(earlier project.Config) {
	if now, then := j.Config.Platoon, earlier.Platoon; now != nil && then != nil && now.WarmupShare > 0 && now.WarmupShare == then.WarmupShare {
		j.Config.Trainer.WarmupSteps = earlier.Trainer.WarmupSteps
	}
}
