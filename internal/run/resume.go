package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"lockstep/engine"
	"lockstep/internal/checkpoint"
	"lockstep/internal/metrics"
	"lockstep/internal/runs"
	"lockstep/internal/staging"
)

// savedRun is what a checkpoint holds beside the adapter and the optimizer. The position in the data and
// the random numbers follow from the step and the config's seed.
type savedRun struct {
	Logs metrics.Marks `json:"logs"`
	Run  runs.Manifest `json:"run"`
	// Kept has the steps of trainer.save_step and of the run's endings, which a later save_step must not prune.
	Kept []int `json:"kept,omitempty"`
}

// freeSettings may change when a run is resumed: they decide no number, or else a digest or another check
// stands for them. An entry covers the keys below it.
var freeSettings = []string{
	"project_name", "engine", "sandbox", "evals", "watchdog", "platoon", "wandb", "env.events", "env.step_timeout_ns", "rollout.max_open_groups",
	"data.train_file", "data.eval_file", "data.columns",
	"model.path", "model.adapter", "model.name", "teacher.path", "teacher.adapter",
	"rollout.reward_timeout_ns", "rollout.tool_timeout_ns", "rollout.rollout_timeout_ns", "rollout.mcp_url",
	"trainer.num_epochs", "trainer.max_steps", "trainer.save_step", "trainer.save_interval_ns", "trainer.keep_checkpoints",
}

// covers reports whether key is one of the keys, or lies below one.
func covers(keys []string, key string) bool {
	return slices.ContainsFunc(keys, func(above string) bool { return strings.HasPrefix(key+".", above+".") })
}

// startTime is that of the run that is resumed, because some chat templates put the date into every prompt.
func (j *Job) startTime() time.Time {
	if !j.target.Resume {
		return time.Now()
	}
	return runs.StartTime(j.folder(j.target.Output, j.modelIndex))
}

// hasBegun reports whether the run in a folder has taken a step.
func hasBegun(folder string) bool {
	saved, _ := checkpoint.Steps(filepath.Join(folder, runs.CheckpointsDir)) // resuming reports what is wrong with them
	log, err := os.Stat(filepath.Join(folder, metrics.StepsFile))
	return len(saved) > 0 || err == nil && log.Size() > 0
}

// findCheckpoint chooses where an earlier run goes on, and refuses what it can before the weights are loaded.
func (t *training) findCheckpoint(ctx context.Context, d Device) (err error) {
	if t.from, err = checkpoint.Newest[savedRun](t.checkpointsDir()); err != nil {
		return err
	}
	for _, damage := range t.from.Damaged {
		t.console.Printf("warning: the checkpoint %s is damaged, and is not used: %v", damage.Folder, damage.Cause)
	}
	if t.from.Step == 0 {
		t.from.State.Run = *t.run.Earlier
	}
	earlier := t.from.State.Run
	t.keepWarmup(earlier.Config)
	differences, err := t.settingsDifferences(earlier)
	if err != nil {
		return err
	}
	if t.dataDigest() != earlier.Data {
		differences = append(differences, fmt.Sprintf("the training or held-out rows are not those that it read from %s",
			cmp.Or(earlier.Config.Data.TrainFile, earlier.Config.Env.Name)+unlessEmpty(" and ", earlier.Config.Data.EvalFile)))
	}
	differences = append(differences, t.deviceDifferences(ctx, d, earlier)...)
	t.packing = engine.Packing(earlier.Packing)
	return t.refuse(differences)
}

func (t *training) deviceDifferences(ctx context.Context, d Device, earlier runs.Manifest) []string {
	switch wasRemote := earlier.Device == remoteKind; {
	case wasRemote && t.isRemote():
		return nil
	case wasRemote:
		return []string{fmt.Sprintf("it ran at %s, which has its optimizer, and would now run on this machine (engine.url)", earlier.Config.Engine.URL)}
	case t.isRemote():
		return []string{"it ran on this machine, and its optimizer cannot be sent to a service (engine.url)"}
	}
	// A plan that fails here fails again, with its reason, when the engine is opened.
	if plan, err := d.Plan(ctx, t.base(), t.limits()); err == nil && plan.Device.Kind != earlier.Device {
		return []string{fmt.Sprintf("it ran on %s, and would now run on %s (engine.device)", earlier.Device, plan.Device.Kind)}
	}
	return nil
}

func (t *training) settingsDifferences(earlier runs.Manifest) ([]string, error) {
	changes, err := t.Config.Changes(earlier.Config)
	var differences []string
	for _, c := range changes {
		if t.loaded != nil && shapesAdapter(c.Key) {
			continue // its digest stands for them
		}
		if !covers(freeSettings, c.Key) {
			differences = append(differences, fmt.Sprintf("%s was %s, and is now %s", t.key(c.Key), cmp.Or(c.Old, "null"), cmp.Or(c.New, "null")))
		}
	}
	switch steps := t.plan.Steps(); {
	case steps < t.from.Step:
		differences = append(differences, fmt.Sprintf("it has taken %d steps, but %s now give %d", t.from.Step, t.lengthKeys("and"), steps))
	case steps != earlier.Steps && t.Config.Trainer.Schedule != "constant":
		differences = append(differences, fmt.Sprintf("its %s schedule spans %d steps, but %s now give %d",
			t.Config.Trainer.Schedule, earlier.Steps, t.lengthKeys("and"), steps))
	}
	return differences, err
}

// lengthKeys names the two settings that end a run.
func (j *Job) lengthKeys(conjunction string) string {
	return j.key("trainer.max_steps") + " " + conjunction + " " + j.key("trainer.num_epochs")
}

// compareModels needs the manifest of the present job.
func (t *training) compareModels() error {
	earlier, now := t.from.State.Run, t.manifest
	if names := digests(now.Models).differing(earlier.Models); len(names) > 0 {
		difference := fmt.Sprintf("it had another %s (its model was read from %s)", strings.Join(names, ", "), earlier.ModelDir)
		for _, name := range names {
			if role, isAdapter := strings.CutSuffix(name, " adapter"); isAdapter {
				difference += t.inputAdapterAdvice(role)
			}
		}
		return t.refuse([]string{difference})
	}
	changed := digests(now.Code).differing(earlier.Code)
	switch {
	case now.Device == remoteKind && (now.DeviceName != earlier.DeviceName || now.Packing != earlier.Packing):
		changed = append(changed, fmt.Sprintf("the service's device or packing (it was %s, with %+v)", earlier.DeviceName, earlier.Packing))
	case now.Device != "cpu" && now.DeviceName != earlier.DeviceName: // processors agree with each other
		changed = append(changed, fmt.Sprintf("the GPU (it was %s)", earlier.DeviceName))
	}
	if now.Program != earlier.Program {
		changed = append(changed, fmt.Sprintf("lockstep (it was %s)", earlier.Program))
	}
	if len(changed) > 0 {
		t.console.Printf("warning: the result may differ from an unbroken run's, because these have changed: %s", strings.Join(changed, ", "))
	}
	return nil
}

func (t *training) refuse(differences []string) error {
	if len(differences) == 0 {
		return nil
	}
	otherwise := "start a new run with another --name or --output"
	startKey := "model.adapter"
	if t.Config.Platoon != nil {
		otherwise, startKey = "start a new run with another trial_name or --output", "checkpoint.load_checkpoint_path"
	}
	if t.from.Step > 0 {
		otherwise += ", which " + startKey + "=" + checkpoint.Folder(t.checkpointsDir(), t.from.Step) + " starts from these weights"
	}
	return fmt.Errorf("the run in %s cannot be resumed:\n  %s\nChange that back, or %s.", //nolint:staticcheck,revive // sentences for the user
		t.run.Folder, strings.Join(differences, "\n  "), otherwise)
}

// isComplete reports whether the earlier run has done all that the job asks for.
func (t *training) isComplete() bool {
	_, err := os.Stat(t.adapterDir())
	return err == nil && t.run.Earlier.Status == runs.Finished && t.run.Earlier.Steps == t.plan.Steps()
}

// rewind takes the folder back to the checkpoint. A kill at any point leaves one that can be rewound again.
func (t *training) rewind() error {
	for _, damage := range t.from.Damaged {
		if err := t.setAside(damage.Folder, ".damaged"); err != nil {
			return err
		}
	}
	if err := errors.Join(t.withdrawAdapter(), staging.Remove(filepath.Join(t.run.Folder, runs.EvalFile)), t.removeEvents(), t.listCheckpoints()); err != nil {
		return err
	}
	if err := t.dropUnusedInput(); err != nil {
		return err
	}
	edited, err := metrics.Rewind(t.run.Folder, t.from.Step, t.from.State.Logs)
	for _, name := range edited {
		t.console.Printf("warning: %s was changed or removed since step %d, so it may lack earlier lines", name, t.from.Step)
	}
	if t.from.Step == 0 {
		t.console.Printf("there is no checkpoint to resume from, so the run starts again at step 1")
	} else {
		t.console.Printf("resuming after step %d of %d", t.from.Step, t.plan.Steps())
	}
	return err
}

// withdrawAdapter keeps the adapter of an earlier ending from being taken for the run's result.
func (t *training) withdrawAdapter() error {
	_, err := os.Stat(t.adapterDir())
	if err == nil && (t.run.Earlier.StepsDone > t.from.Step || !holdsOnlyAdapter(t.adapterDir())) { // no checkpoint has all of it
		return t.setAside(t.adapterDir(), fmt.Sprint("-step-", t.run.Earlier.StepsDone))
	}
	return staging.Remove(t.adapterDir())
}

func (t *training) setAside(path, suffix string) error {
	aside := path + suffix
	for number := 2; ; number++ {
		if _, err := os.Lstat(aside); err != nil {
			t.console.Printf("%s is now %s", path, filepath.Base(aside))
			return os.Rename(path, aside)
		}
		aside = fmt.Sprint(path, suffix, "-", number)
	}
}
