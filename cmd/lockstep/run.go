package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"lockstep/engine"
	"lockstep/internal/console"
	"lockstep/internal/run"
	"lockstep/internal/runs"
)

func runCommand(log *console.Console) *cobra.Command {
	flags := projectFlags{log: log}
	var output string
	var dryRun bool
	cmd := &cobra.Command{
		Use:     "run [DIR] [key=value...]",
		Short:   "Train an adapter",
		Example: "  lockstep run demo --name second trainer.seed=1",
		RunE: flags.withOptions(func(ctx context.Context, o run.Options) error {
			if err := runs.CheckUnused(output); err != nil {
				return err
			}
			if dryRun {
				return checkProject(ctx, o)
			}
			return run.Each(ctx, o, deviceOf, func(job *run.Job) error {
				log.Printf("%s", job.Describe())
				return job.Track(ctx, deviceOf(job), output, func(ctx context.Context, e *engine.Engine, r *runs.Run) error {
					log.Printf("%s", e.Memory())
					return job.Train(ctx, e, r, os.Stdout)
				})
			})
		}),
	}
	flags.addFlags(cmd)
	addTrainingFlags(cmd)
	cmd.Flags().StringVarP(&output, "output", "o", "", "the run `folder`, new or empty (default runs/NAME in the project, or runs/NAME-2...)")
	cmd.Flags().BoolVar(&dryRun, "debug", false, "a dry run: do what check does, and do not train")
	return cmd
}

func addTrainingFlags(cmd *cobra.Command) {
	cmd.Flags().StringP("name", "n", "", "the run's `name`, in place of project_name")
	cmd.Flags().IntP("epochs", "e", 0, "in place of trainer.num_epochs")
	cmd.Flags().IntP("batch-size", "b", 0, "in place of data.batch_size")
	cmd.Flags().Float64("lr", 0, "or --learning-rate: in place of trainer.learning_rate")
	alias(cmd, "lr", "learning-rate")
	overrideWith(cmd, map[string]string{
		"name":       "project_name",
		"epochs":     "trainer.num_epochs",
		"batch-size": "data.batch_size",
		"lr":         "trainer.learning_rate",
	})
}
