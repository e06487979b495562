package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"lockstep"
	"lockstep/engine"
	"lockstep/internal/console"
	"lockstep/internal/project"
	"lockstep/internal/run"
	"lockstep/internal/templates"
)

func initCommand(log *console.Console) *cobra.Command {
	var template string
	cmd := &cobra.Command{
		Use:   "init [DIR] --template NAME",
		Short: "Write a project from a template; no file is overwritten",
		Args:  cobra.MaximumNArgs(1),
		RunE: func(_ *cobra.Command, args []string) error {
			dir := "."
			if len(args) > 0 {
				dir = args[0]
			}
			files, err := templates.Write(dir, template)
			if err != nil {
				return err
			}
			if _, err := fmt.Println(strings.Join(files, "\n")); err != nil {
				return err
			}
			log.Printf("next: lockstep run %s", dir)
			return nil
		},
	}
	cmd.Flags().StringVarP(&template, "template", "t", "quickstart", "one of "+strings.Join(templates.Names(), ", "))
	return cmd
}

// projectFlags are what check, run and eval have in common.
type projectFlags struct {
	config  string
	device  device
	model   string
	adapter string
	eval    *run.EvalOptions
}

func (f *projectFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.config, "config", "", "read `FILE` in place of config.yml")
	cmd.Flags().StringVarP(&f.model, "model", "m", "", "a folder or a Hugging Face `name`, in place of model.path")
	cmd.Flags().StringVar(&f.adapter, "adapter", "", "a PEFT `folder`, in place of model.adapter")
	f.device.addFlag(cmd)
}

// overrides spells the flags as settings. A flag's path is relative to the working directory, where a
// setting's would be relative to the project.
func (f *projectFlags) overrides() ([]string, error) {
	var overrides []string
	if f.device != "" {
		overrides = append(overrides, "engine.device="+string(f.device))
	}
	if f.model != "" {
		model := f.model
		if absolute, err := filepath.Abs(model); err == nil && (isDir(model) || strings.HasPrefix(model, ".")) {
			model = absolute
		}
		overrides = append(overrides, "model.path="+model)
	}
	if f.adapter != "" {
		adapter, err := filepath.Abs(f.adapter)
		if err != nil {
			return nil, err
		}
		overrides = append(overrides, "model.adapter="+adapter)
	}
	return overrides, nil
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

// withJob returns the body of a command whose arguments are [DIR] [key=value...].
func (f *projectFlags) withJob(log *console.Console, use func(context.Context, *run.Job) error) func(*cobra.Command, []string) error {
	return stoppable(func(ctx context.Context, args []string) error {
		dir := "."
		if len(args) > 0 && (!strings.Contains(args[0], "=") || isDir(args[0])) {
			dir, args = args[0], args[1:]
		}
		overrides, err := f.overrides()
		if err != nil {
			return err
		}
		job, err := run.Prepare(ctx, run.Options{
			Dir:       dir,
			Options:   project.Options{ConfigFile: f.config, Overrides: append(overrides, args...)},
			Eval:      f.eval,
			Console:   log,
			Downloads: os.Stderr,
		})
		if err != nil {
			return err
		}
		err = use(ctx, job)
		return errors.Join(err, job.Close())
	})
}

func engineOptions(job *run.Job) lockstep.Options {
	c := job.Config.Engine
	return lockstep.Options{Device: c.Device, Threads: c.Threads, Limits: job.Limits(), Log: os.Stderr}
}

func checkCommand(log *console.Console) *cobra.Command {
	var flags projectFlags
	cmd := &cobra.Command{
		Use:   "check [DIR] [key=value...]",
		Short: "Validate a project, and show its token counts and memory plan; downloads no weights",
		RunE: flags.withJob(log, func(ctx context.Context, job *run.Job) error {
			if _, err := fmt.Println(console.Escape(job.Describe())); err != nil {
				return err
			}
			plan, err := lockstep.Plan(ctx, job.Config.Model.Path, engineOptions(job))
			if err != nil {
				return err
			}
			_, err = fmt.Println(plan)
			return err
		}),
	}
	flags.addFlags(cmd)
	return cmd
}

func runCommand(log *console.Console) *cobra.Command {
	var flags projectFlags
	var output string
	cmd := &cobra.Command{
		Use:     "run [DIR] [key=value...]",
		Short:   "Train an adapter",
		Example: "  lockstep run demo --output runs/second trainer.seed=1",
		RunE: flags.withJob(log, func(ctx context.Context, job *run.Job) error {
			folder, err := job.Output(output)
			if err != nil {
				return err
			}
			log.Printf("%s", job.Describe())
			return withEngine(ctx, job.Config.Model.Path, engineOptions(job), func(e *engine.Engine) error {
				log.Printf("%s", e.Memory())
				return job.Train(ctx, e, folder, os.Stdout)
			})
		}),
	}
	flags.addFlags(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "the run `folder`, new or empty (default runs/NAME in the project)")
	return cmd
}

func evalCommand(log *console.Console) *cobra.Command {
	var options run.EvalOptions
	var temperature, passTotal float64
	var asJSON bool
	flags := projectFlags{eval: &options}
	cmd := &cobra.Command{
		Use:     "eval [DIR] [key=value...]",
		Short:   "Score a model on the held-out rows, or on the training rows if there are none",
		Example: "  lockstep eval demo --adapter demo/runs/demo/adapter --samples 8",
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			if options.Samples < 1 || options.Samples > maxSamples || options.Rows < 0 {
				return usagef("--samples must be from 1 to %d, and --rows cannot be negative", maxSamples)
			}
			if math.IsNaN(passTotal) {
				return usagef("--pass-total must be a number")
			}
			if cmd.Flags().Changed("temperature") {
				options.Temperature = &temperature
			}
			if cmd.Flags().Changed("pass-total") {
				options.PassTotal = &passTotal
			}
			return checkTemperature(temperature)
		},
		RunE: flags.withJob(log, func(ctx context.Context, job *run.Job) error {
			return withEngine(ctx, job.Config.Model.Path, engineOptions(job), func(e *engine.Engine) error {
				report, err := job.Evaluate(ctx, e)
				if err != nil {
					return err
				}
				return printReport(report, asJSON)
			})
		}),
	}
	flags.addFlags(cmd)
	cmd.Flags().IntVar(&options.Samples, "samples", 1, "completions a row, and the largest k of pass@k")
	cmd.Flags().IntVarP(&options.Rows, "rows", "n", 0, "use only the first so many rows")
	cmd.Flags().Float64Var(&temperature, "temperature", 0, "default: greedy for one sample, rollout.temperature for more")
	cmd.Flags().Float64Var(&passTotal, "pass-total", 0, "the least total reward that passes (default: every reward is 1 or more)")
	cmd.Flags().BoolVar(&asJSON, "json", false, "write one JSON object, with every completion")
	return cmd
}

const maxSamples = 4096

func exportCommand(log *console.Console) *cobra.Command {
	options := run.ExportOptions{Downloads: os.Stderr}
	cmd := &cobra.Command{
		Use:   "export RUN --output DIR",
		Short: "Copy a run's adapter, or merge it into a Hugging Face checkpoint",
		Args:  cobra.ExactArgs(1),
		RunE: stoppable(func(ctx context.Context, args []string) error {
			if options.Output == "" {
				return usagef("export needs --output DIR")
			}
			if err := run.Export(ctx, args[0], options); err != nil {
				return err
			}
			log.Printf("wrote %s", options.Output)
			return nil
		}),
	}
	cmd.Flags().StringVarP(&options.Output, "output", "o", "", "the `folder` to write, new or empty")
	cmd.Flags().BoolVar(&options.Merge, "merge", false, "add the adapter to the model's weights")
	cmd.Flags().StringVarP(&options.Model, "model", "m", "", "the model to merge into, if the run's has moved")
	return cmd
}
