package run

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
)

// The two kinds of rollout, as Platoon names their folders and their stats.
const (
	trainScope = "train"
	evalScope  = "eval"
)

const eventsDir = "events"

// versionsDir has a folder for each version of the adapter, which is the number of steps that it has taken.
func (t *training) versionsDir(scope string) string {
	return filepath.Join(t.run.Folder, "rollouts", scope)
}

// trainEvents files a step under the version before it, even if it began sooner, so that resuming can find it.
func (t *training) trainEvents(step int) string {
	return filepath.Join(t.versionsDir(trainScope), strconv.Itoa(step-1), eventsDir)
}

// evalEvents keeps the entries of Config.Evals apart, as they may play the same tasks under the same ids.
func (t *training) evalEvents(step, entry int) string {
	name := eventsDir
	if entry > 0 {
		name += "-" + t.Config.Evals[entry].Name
	}
	return filepath.Join(t.versionsDir(evalScope), strconv.Itoa(step), name)
}

// removeEvents removes those of the steps and evaluations that a resumed run repeats.
func (t *training) removeEvents() error {
	for _, scope := range []string{trainScope, evalScope} {
		entries, err := os.ReadDir(t.versionsDir(scope))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if version, err := strconv.Atoi(entry.Name()); err != nil || version < t.from.Step {
				continue
			}
			if err := os.RemoveAll(filepath.Join(t.versionsDir(scope), entry.Name())); err != nil {
				return err
			}
		}
	}
	return nil
}

// oneFolder files every step under dir. With "" there are no event files.
func oneFolder(dir string) func(step int) string {
	if dir == "" {
		return nil
	}
	return func(int) string { return dir }
}
