package main

import (
	"context"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/runs"
)

func stopCommand(log *console.Console) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "stop RUN",
		Short: "Stop a run or an eval, given its id, name or folder, and wait until its adapter is saved",
		Args:  oneRun,
		RunE: stoppable(func(ctx context.Context, args []string) error {
			list, err := runs.UserList()
			if err != nil {
				return err
			}
			ended, err := list.Stop(ctx, args[0], log)
			if err != nil {
				return err
			}
			return printReport(runs.Statuses{ended}, false)
		}),
	}
	cmd.Flags().Bool("save-model", false, "accepted for rnow's sake; the adapter is always saved")
	addYesFlag(cmd)
	return cmd
}

// oneRun checks the arguments of a command that takes a run.
func oneRun(cmd *cobra.Command, args []string) error {
	if len(args) != 1 {
		return usagef("%s takes one run's id, name or folder, in quotes if it has spaces; `lockstep status` lists them", cmd.CalledAs())
	}
	return nil
}
