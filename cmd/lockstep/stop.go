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
		Args:  cobra.ExactArgs(1),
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
