package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/trace"
	"lockstep/internal/trace/analysis"
	"lockstep/internal/trace/tui"
)

// analysisFlags are those that compare and errors share.
type analysisFlags struct {
	traceFlags
	modelFlags
	rule   analysis.Rule
	asJSON bool
}

func (f *analysisFlags) add(cmd *cobra.Command) {
	f.traceFlags.add(cmd)
	f.modelFlags.add(cmd)
	cmd.Flags().Var(&f.rule, "success", "what counts as one: auto (the reward named success, if any), platoon, or the least total reward")
	cmd.Flags().BoolVar(&f.asJSON, "json", false, "write one JSON object")
	cmd.PreRun = func(cmd *cobra.Command, _ []string) {
		// Scripts that use Platoon's name for the command parse what its --no-ui prints.
		f.asJSON = f.asJSON || f.noUI && cmd.CalledAs() != cmd.Name()
		f.noUI = f.noUI || f.asJSON
	}
}

// sideFlags name one set of rollouts.
type sideFlags struct {
	files, dirs []string
	steps       trace.Steps
}

// side takes the argument as a mere label if flags name the files, as they do in Platoon.
func (f *analysisFlags) side(argument string, flags sideFlags) (analysis.Side, error) {
	names := slices.Concat(flags.dirs, flags.files)
	if len(names) == 0 {
		names = []string{argument}
	}
	source, err := f.source(names)
	if flags.steps != (trace.Steps{}) {
		source.Steps = flags.steps
		argument += " at " + flags.steps.String()
	}
	return analysis.Side{Label: argument, Source: source}, err
}

// present shows a result even if the model failed, and then returns that failure.
func (f *analysisFlags) present(ctx context.Context, result any, modelErr error, browser func() *tui.Browser) error {
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case f.interactive():
		return errors.Join(modelErr, tui.Run(ctx, browser().Noting(modelErr)))
	}
	return errors.Join(modelErr, printReport(result, f.asJSON))
}

type compareFlags struct {
	analysisFlags
	a, b       sideFlags
	bothFailed bool
}

func compareCommand(log *console.Console) *cobra.Command {
	f := &compareFlags{}
	f.log = log
	cmd := &cobra.Command{
		Use:     "compare A B",
		Aliases: []string{"analyze-compare"},
		Short:   "Pair two sets of rollouts by task, and count who solved what",
		Example: "  lockstep trace compare demo demo --eval --a-steps 5 --b-steps last\n  lockstep trace compare old new --a-dir events1 --b-dir events2",
		Args:    cobra.ExactArgs(2),
		RunE:    stoppable(f.run),
	}
	f.add(cmd)
	for name, side := range map[string]*sideFlags{"a": &f.a, "b": &f.b} {
		cmd.Flags().StringArrayVar(&side.files, name, nil, "a file of this side, whose argument is then only a label")
		cmd.Flags().StringArrayVar(&side.dirs, name+"-dir", nil, "a folder of such files")
		cmd.Flags().Var(&side.steps, name+"-steps", "--steps for this side alone")
		cmd.Flags().Lookup(name + "-steps").DefValue = ""
	}
	cmd.Flags().BoolVar(&f.bothFailed, "analyze-both-failed", false, "have the model also explain the tasks that both sides failed")
	return cmd
}

func (f *compareFlags) run(ctx context.Context, args []string) error {
	model, err := f.model(f.log, f.bothFailed)
	if err != nil {
		return err
	}
	a, err := f.side(args[0], f.a)
	if err != nil {
		return err
	}
	b, err := f.side(args[1], f.b)
	if err != nil {
		return err
	}
	comparison, err := analysis.Compare(ctx, a, b, f.rule)
	if err != nil {
		return err
	}
	if model != nil {
		err = model.ExplainPairs(ctx, comparison.Differences(f.bothFailed), f.log)
	}
	return f.present(ctx, comparison, err, func() *tui.Browser { return tui.NewComparison(ctx, comparison, f.bothFailed, model) })
}

type errorsFlags struct {
	analysisFlags
	inputs  sideFlags
	options analysis.ErrorOptions
	seed    int64
	wanted  analysis.Wanted
}

func errorsCommand(log *console.Console) *cobra.Command {
	f := &errorsFlags{}
	f.log = log
	cmd := &cobra.Command{
		Use:     "errors RUN | FOLDER | FILE | LABEL",
		Aliases: []string{"analyze-errors"},
		Short:   "Group the rollouts that did not succeed",
		Args:    cobra.ExactArgs(1),
	}
	cmd.RunE = stoppable(func(ctx context.Context, args []string) error {
		if !cmd.Flags().Changed("sample-seed") {
			f.seed = rand.Int64()
		}
		return f.run(ctx, args[0])
	})
	f.add(cmd)
	flags := cmd.Flags()
	flags.StringArrayVar(&f.inputs.files, "paths", nil, "a file to read; the argument is then only a label")
	flags.StringArrayVar(&f.inputs.dirs, "dir", nil, "a folder of such files")
	flags.StringVar(&f.modelName, "model", "", "the same as --analysis-model")
	flags.IntVar(&f.options.Sample, "sample", 0, "keep so many of the issues that have a message, at random")
	flags.Int64Var(&f.seed, "sample-seed", 0, "repeat a sample")
	flags.BoolVar(&f.options.NoCluster, "no-cluster", false, "list the issues without grouping them")
	flags.BoolVar(&f.options.IncludeSuccesses, "include-successes", false, "also list the rollouts that succeeded")
	flags.BoolVar(&f.wanted.Issues, "llm-issues", false, "have the model find the issues in each rollout")
	flags.BoolVar(&f.wanted.Analyses, "precompute-analyses", false, "have the model explain every issue at the start")
	return cmd
}

func (f *errorsFlags) run(ctx context.Context, argument string) error {
	if f.options.Sample < 0 {
		return usagef("--sample cannot be negative")
	}
	model, err := f.model(f.log, f.wanted != analysis.Wanted{})
	if err != nil {
		return err
	}
	side, err := f.side(argument, f.inputs)
	if err != nil {
		return err
	}
	f.options.Rule, f.options.Seed = f.rule, uint64(f.seed)
	report, err := analysis.Errors(ctx, side, f.options)
	if err != nil {
		return err
	}
	if model != nil {
		err = model.Study(ctx, report, f.wanted, f.log)
	}
	return f.present(ctx, report, err, func() *tui.Browser { return tui.NewErrors(ctx, report, model) })
}
