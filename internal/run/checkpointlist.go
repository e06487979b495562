package run

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"

	"lockstep/internal/checkpoint"
	"lockstep/internal/console"
	"lockstep/internal/runs"
	"lockstep/internal/staging"
)

// checkpointList is the file in which Platoon and the Tinker cookbook look for a run's checkpoints.
const checkpointList = "checkpoints.jsonl"

// listedCheckpoint is a line of that file.
type listedCheckpoint struct {
	Name        string  `json:"name"`
	Batch       int     `json:"batch"`
	WandbRunID  *string `json:"wandb_run_id"`
	StatePath   string  `json:"state_path"`
	SamplerPath string  `json:"sampler_path"`
}

// listCheckpoints writes that file afresh from the folders, so it names none that was pruned or set aside.
func (t *training) listCheckpoints() error {
	if t.Config.Platoon == nil {
		return nil
	}
	dir, err := filepath.Abs(t.checkpointsDir())
	if err != nil {
		return err
	}
	steps, err := checkpoint.Steps(dir)
	if err != nil {
		return err
	}
	var lines bytes.Buffer
	for _, step := range steps {
		folder := checkpoint.Folder(dir, step)
		row := listedCheckpoint{Name: fmt.Sprintf("%06d", step), Batch: step, WandbRunID: t.wandbRunID(), StatePath: folder, SamplerPath: folder}
		if step == t.plan.Steps() {
			row.Name = "final"
		} else if step == t.manifest.StepsDone && t.manifest.Status == runs.Interrupted {
			row.Name += "_interrupted"
		}
		if from, err := readOrigin(folder); err == nil { // only a service's has one
			row.StatePath, row.SamplerPath = from.State, from.Sampler
		}
		if err := console.WriteJSON(&lines, row); err != nil {
			return err
		}
	}
	return staging.Folder(t.run.Folder, func(temporary string) error {
		return os.WriteFile(filepath.Join(temporary, checkpointList), lines.Bytes(), 0o666)
	})
}
