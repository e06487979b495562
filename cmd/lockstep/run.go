package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/run"
)

func runCommand(log *console.Console) *cobra.Command {
	flags := projectFlags{log: log}
	training := run.TrainOptions{Program: version(), Exit: os.Exit, Alarms: log}
	var spread spreadFlags
	var dryRun bool
	view := liveView{log: log}
	cmd := &cobra.Command{
		Use:     "run [DIR] [key=value...]",
		Short:   "Train an adapter",
		Example: "  lockstep run demo --name second trainer.seed=1\n  lockstep run demo --name second trainer.seed=1 --resume",
		RunE: flags.withOptions(spread.together(func(ctx context.Context, o run.Options, r *rank) error {
			o.Train = training
			switch {
			case dryRun && r.team.Leads():
				o.Team = nil
				return checkProject(ctx, o)
			case dryRun:
				return nil
			}
			view.wanted = view.wanted && r.team.Leads()
			defer view.close()
			return r.each(ctx, o, func(job *run.Job, d run.Device) error {
				o.Console.Printf("%s", job.Describe())
				view.show(job.Folder())
				return job.Train(ctx, d, os.Stdout)
			})
		})),
	}
	spread.addFlags(cmd)
	flags.addFlags(cmd)
	addTrainingFlags(cmd)
	cmd.Flags().StringVarP(&training.Output, "output", "o", "", "the run `folder` (default runs/NAME in the project)")
	cmd.Flags().BoolVar(&training.Resume, "resume", false, "go on from the folder's newest good checkpoint, or start if there is none")
	cmd.Flags().BoolVar(&dryRun, "debug", false, "a dry run: do what check does, and do not train")
	cmd.Flags().BoolVar(&view.wanted, "view", false, "serve the run's dashboard on loopback while it trains")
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
