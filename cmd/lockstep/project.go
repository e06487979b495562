package main

import (
	"cmp"
	"context"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"lockstep"
	"lockstep/engine"
	"lockstep/internal/console"
	"lockstep/internal/project"
	"lockstep/internal/run"
	"lockstep/internal/runs"
)

// projectFlags are what check, run, test and eval have in common.
type projectFlags struct {
	log     *console.Console
	dir     string
	config  string
	device  device
	model   string
	adapter string
}

func (f *projectFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVarP(&f.dir, "dir", "d", "", "the project's `folder`, like DIR")
	cmd.Flags().StringVarP(&f.config, "config", "c", "", "read `FILE`, which may be one of Platoon's, in place of config.yml")
	cmd.Flags().StringVarP(&f.model, "model", "m", "", "a folder, a Hugging Face `name` or an earlier run, in place of model.path")
	cmd.Flags().StringVar(&f.adapter, "adapter", "", "a PEFT `folder` or an earlier run, in place of model.adapter")
	f.device.addFlag(cmd)
	cmd.Annotations = map[string]string{overridesNote: "true"}
	annotate(cmd, "dir", variableNote, "project-dir")
	overrideWith(cmd, map[string]string{"device": "engine.device"})
}

// withOptions returns the body of a command whose arguments are [DIR] [key=value...].
func (f *projectFlags) withOptions(use func(context.Context, run.Options) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		o := run.Options{Dir: cmp.Or(f.dir, "."), Console: f.log, Downloads: os.Stderr}
		if len(args) > 0 && isProjectDir(args[0]) {
			o.Dir, args = args[0], args[1:]
		}
		paths, err := f.pathSettings(o.Dir)
		if err != nil {
			return err
		}
		o.Options = project.Options{ConfigFile: f.config, Overrides: append(append(flagSettings(cmd), paths...), args...)}
		return stoppable(func(ctx context.Context, _ []string) error { return use(ctx, o) })(cmd, nil)
	}
}

// pathSettings spells --model and --adapter as settings. A flag's path is relative to the working directory,
// where a setting's would be relative to the project.
func (f *projectFlags) pathSettings(dir string) ([]string, error) {
	var settings []string
	if f.model != "" {
		model := f.model
		if absolute, err := filepath.Abs(model); err == nil && isModelPath(dir, model) {
			model = absolute
		}
		settings = append(settings, "model.path="+model)
	}
	if f.adapter != "" {
		adapter, err := runs.AdapterOf(dir, f.adapter)
		if err != nil {
			return nil, err
		}
		settings = append(settings, "model.adapter="+adapter)
	}
	return settings, nil
}

// isModelPath is false for a name. A run is named after its project unless told otherwise, so `eval demo -m demo` means the run.
func isModelPath(projectDir, model string) bool {
	if strings.HasPrefix(model, ".") {
		return true
	}
	if model == filepath.Clean(projectDir) {
		if _, err := runs.Find(projectDir, model); err == nil {
			return false
		}
	}
	return isDir(model)
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// addRolloutFlags adds those of rnow's eval, which suit test as well.
func addRolloutFlags(cmd *cobra.Command) {
	for _, name := range []string{"max-turns", "max-context-window", "max-tool-response"} {
		key := "rollout." + strings.ReplaceAll(name, "-", "_")
		cmd.Flags().Int(name, 0, "in place of "+key)
		annotate(cmd, name, settingNote, key)
	}
	for _, name := range []string{"reasoning-mode", "termination-policy", "mcp-url"} {
		key := "rollout." + strings.ReplaceAll(name, "-", "_")
		cmd.Flags().String(name, "", "in place of "+key)
		annotate(cmd, name, settingNote, key)
	}
}

// jobDevice opens models where a job's settings say.
type jobDevice struct {
	lockstep.Options
	memory int // in place of all that is free, unless it is 0
}

func newJobDevice(job *run.Job) jobDevice {
	e := job.Config.Engine
	return jobDevice{Options: lockstep.Options{Device: e.Device, Threads: e.Threads, Log: os.Stderr}}
}

func deviceOf(job *run.Job) run.Device { return newJobDevice(job) }

func (d jobDevice) options(b run.Base, l engine.Limits) lockstep.Options {
	l.Memory = cmp.Or(l.Memory, d.memory)
	d.Quantize, d.Limits = b.Quantize, l
	return d.Options
}

func (d jobDevice) Plan(ctx context.Context, b run.Base, l engine.Limits) (engine.MemoryPlan, error) {
	return lockstep.Plan(ctx, b.Name, d.options(b, l))
}

func (d jobDevice) Open(ctx context.Context, b run.Base, l engine.Limits) (*engine.Engine, io.Closer, error) {
	model, err := lockstep.Open(ctx, b.Name, d.options(b, l))
	if err != nil {
		return nil, nil, err
	}
	return model.Engine, model, nil
}
