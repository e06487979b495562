package main

import (
	"context"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/run"
)

const maxRollouts = 1 << 16

// testFlags are those of both versions of rnow.
type testFlags struct {
	run.TestOptions
	entries          []string
	multiTurn, tools bool
}

func testCommand(log *console.Console) *cobra.Command {
	flags := projectFlags{log: log}
	f := testFlags{multiTurn: true, tools: true}
	cmd := &cobra.Command{
		Use:     "test [DIR] [key=value...]",
		Short:   "Show a few rollouts turn by turn, with their rewards",
		Example: "  lockstep test demo -n 3\n  lockstep test demo --entry 0,5 --adapter demo",
		PreRunE: func(*cobra.Command, []string) error { return f.finish() },
		RunE: flags.withOptions(func(ctx context.Context, o run.Options) error {
			o.Test = &f.TestOptions
			if !f.multiTurn {
				o.Overrides = append([]string{"rollout.max_turns=1"}, o.Overrides...)
			}
			return run.Each(ctx, o, deviceOf, func(job *run.Job) error {
				return job.WithEngine(ctx, deviceOf(job), func(e run.Engine) error { return job.Test(ctx, e, os.Stdout) })
			})
		}),
	}
	flags.addFlags(cmd)
	addRolloutFlags(cmd)
	f.addFlags(cmd)
	return cmd
}

func (f *testFlags) addFlags(cmd *cobra.Command) {
	cmd.Flags().IntVarP(&f.Count, "num-rollouts", "n", 1, "so many rows, chosen by trainer.seed")
	cmd.Flags().StringSliceVarP(&f.entries, "entry", "e", nil, "these `rows` of the training file, from 0, like 0,2,5")
	cmd.Flags().BoolVar(&f.All, "all", false, "every row of the training file")
	cmd.Flags().IntVarP(&f.Width, "truncate", "t", 0, "show at most so many characters of each text")
	cmd.Flags().BoolVar(&f.JSON, "json", false, "write a line of JSON for each rollout")
	cmd.Flags().BoolP("verbose", "v", false, "accepted for rnow's sake; every turn is always shown")
	toggle(cmd, &f.multiTurn, "multi-turn", "single-turn", "take up to rollout.max_turns turns")
	toggle(cmd, &f.tools, "with-tools", "no-tools", "offer the project's tools")
	annotate(cmd, "entry", variableNote, "entries")
	annotate(cmd, "all", variableNote, "test-all")
	cmd.Flags().Bool("debug", false, "")
	markCloud(cmd, "debug")
	addCloudFlags(cmd, "api-url")
}

// finish checks the flags and completes the options.
func (f *testFlags) finish() error {
	if f.Count < 1 || f.Count > maxRollouts || f.Width < 0 {
		return usagef("--num-rollouts must be from 1 to %d, and --truncate cannot be negative", maxRollouts)
	}
	for _, text := range f.entries {
		entry, err := strconv.Atoi(strings.TrimSpace(text))
		if err != nil || entry < 0 {
			return usagef("--entry takes numbers from 0, like 0,2,5, and not %q", text)
		}
		f.Entries = append(f.Entries, entry)
	}
	f.NoTools = !f.tools
	return nil
}
