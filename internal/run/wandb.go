package run

import (
	"cmp"
	"context"

	"lockstep/internal/wandb"
)

// findWandB leaves j.wandbPython empty unless the job trains and logs to W&B. What is missing is only a warning.
func (j *Job) findWandB(ctx context.Context) {
	if !j.trains() || wandb.Mode(j.Config.WandB) == "" {
		return
	}
	var err error
	if j.static {
		err = wandb.Check(ctx, j.dir)
	} else {
		j.wandbPython, err = wandb.FindPython(ctx, j.dir, j.console)
	}
	if err == nil || ctx.Err() != nil || j.said[err.Error()] {
		return
	}
	j.console.Printf("warning: nothing will be logged to W&B: %v", err)
	if j.said != nil {
		j.said[err.Error()] = true
	}
}

// keepWandBRun lets a resumed run go on in the W&B run that it was once given. A copy of a run gets its own.
func (t *training) keepWandBRun() {
	if earlier := t.run.Earlier; earlier != nil && earlier.ID == t.run.ID {
		t.Config.WandB.RunID = cmp.Or(t.Config.WandB.RunID, earlier.Config.WandB.RunID)
	}
}

// wandbRunID returns nil if the run is not logged there.
func (t *training) wandbRunID() *string {
	if t.wandbPython == "" {
		return nil
	}
	return new(cmp.Or(t.Config.WandB.RunID, t.run.ID))
}

// startWandB returns nil if the run is not logged there.
func (t *training) startWandB() *wandb.Logger {
	if t.wandbPython == "" {
		return nil
	}
	settings := t.Config.WandB
	settings.Mode, settings.RunID = wandb.Mode(settings), *t.wandbRunID()
	settings.Name = cmp.Or(settings.Name, t.Config.Name) + unlessEmpty("-", t.modelLabel(t.modelIndex))
	return wandb.Start(wandb.Options{Python: t.wandbPython, Folder: t.run.Folder, Settings: settings, Config: t.Config, Console: t.console})
}
