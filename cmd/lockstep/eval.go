package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/project"
	"lockstep/internal/run"
)

const maxSamples = 4096

type evalFlags struct {
	run.EvalOptions
	passes                 []*passFlags
	temperature, passTotal float64
	asJSON                 bool
}

// passFlags are --passK, --no-passK and --passK-temp.
type passFlags struct {
	project.Pass
	name string
	on   bool
}

func evalCommand(log *console.Console) *cobra.Command {
	flags := projectFlags{log: log}
	var f evalFlags
	var spread spreadFlags
	cmd := &cobra.Command{
		Use:     "eval [DIR] [key=value...]",
		Short:   "Score a model on the held-out rows, or on the training rows if there are none",
		Example: "  lockstep eval demo --adapter demo --pass8",
		PreRunE: func(cmd *cobra.Command, _ []string) error { return f.finish(cmd.Flags().Changed) },
		RunE: flags.withOptions(spread.together(func(ctx context.Context, o run.Options, r *rank) error {
			o.Eval = &f.EvalOptions
			return r.each(ctx, o, func(job *run.Job, d run.Device) error {
				return job.Track(ctx, d, func(ctx context.Context, e run.Engine) error {
					report, err := job.Evaluate(ctx, e)
					if err != nil || !r.team.Leads() {
						return err
					}
					return errors.Join(printReport(report, f.asJSON), report.Err())
				})
			})
		})),
	}
	spread.addFlags(cmd)
	flags.addFlags(cmd)
	addRolloutFlags(cmd)
	f.addFlags(cmd)
	addCloudFlags(cmd, "project-id", "eval-id", "max-billing", "api-url")
	annotate(cmd, "eval-id", variableNote, "source-eval-id")
	return cmd
}

func (f *evalFlags) addFlags(cmd *cobra.Command) {
	for _, pass := range project.DefaultPasses() {
		p := &passFlags{Pass: pass, name: fmt.Sprint("pass", pass.K), on: pass.K == 1}
		toggle(cmd, &p.on, p.name, "no-"+p.name, fmt.Sprint("report pass@", p.K))
		cmd.Flags().Float64Var(&p.Temperature, p.name+"-temp", p.Temperature, fmt.Sprint("the temperature of pass@", p.K))
		f.passes = append(f.passes, p)
	}
	cmd.Flags().IntVar(&f.Samples, "samples", 1, "completions a row; without --passK, pass@k is given for the powers of two and for this")
	cmd.Flags().Float64VarP(&f.temperature, "temperature", "t", 0, "for every k whose own is not given; 0 is greedy")
	cmd.Flags().IntVarP(&f.Rows, "rows", "n", 0, "or --max-samples: use only the first so many rows")
	cmd.Flags().Float64Var(&f.passTotal, "pass-total", 0, "the least total reward that passes (default: every reward is 1 or more)")
	cmd.Flags().BoolVar(&f.SkipBase, "no-base", false, "do not compare an adapter with its base")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "write one JSON object, with every completion")
	alias(cmd, "rows", "max-samples")
}

// finish checks the flags and completes the options.
func (f *evalFlags) finish(given func(flag string) bool) error {
	if f.Samples < 1 || f.Samples > maxSamples || f.Rows < 0 {
		return usagef("--samples must be from 1 to %d, and --rows cannot be negative", maxSamples)
	}
	if math.IsNaN(f.passTotal) {
		return usagef("--pass-total must be a number")
	}
	if given("pass-total") {
		f.PassTotal = &f.passTotal
	}
	if given("temperature") {
		f.Temperature = &f.temperature
	}
	for _, p := range f.passes {
		if !project.ValidTemperature(p.Temperature) {
			return usagef("--%s-temp must be %s", p.name, project.TemperatureRange)
		}
	}
	if f.Passes = f.choosePasses(given); len(f.Passes) == 0 {
		return usagef("every pass@k is off: turn one on, such as --pass4")
	}
	return checkTemperature(f.temperature)
}

// choosePasses follows rnow's flags, unless --samples comes without any of them.
func (f *evalFlags) choosePasses(given func(flag string) bool) []run.Pass {
	var passes []run.Pass
	named := func(p *passFlags) bool { return given(p.name) || given("no-"+p.name) || given(p.name+"-temp") }
	if f.Samples > 1 && !slices.ContainsFunc(f.passes, named) {
		for power := 1; power < 2*f.Samples; power *= 2 {
			passes = append(passes, run.Pass{K: min(power, f.Samples)})
		}
		return passes
	}
	for _, p := range f.passes {
		switch {
		case !p.on:
		case given("temperature") && !given(p.name+"-temp"):
			passes = append(passes, run.Pass{K: p.K})
		default:
			passes = append(passes, run.Pass{K: p.K, Temperature: &p.Temperature})
		}
	}
	return passes
}
