package main

import (
	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/runs"
)

// endedRunsShown keeps the table on one screen.
const endedRunsShown = 20

func statusCommand(log *console.Console) *cobra.Command {
	var all, asJSON bool
	cmd := &cobra.Command{
		Use:   "status",
		Short: "List your logins, and your runs on this machine",
		Args:  cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error {
			if !asJSON {
				if err := printLogins(log); err != nil {
					return err
				}
			}
			list, err := runs.UserList()
			if err != nil {
				return err
			}
			statuses, err := list.Statuses()
			if err != nil {
				return err
			}
			if len(statuses) == 0 && !asJSON {
				log.Printf("no runs yet: `lockstep run` starts one")
				return nil
			}
			if !all && !asJSON {
				statuses = statuses.Recent(endedRunsShown)
			}
			return printReport(statuses, asJSON)
		},
	}
	cmd.Flags().BoolVarP(&all, "all", "a", false, "list every run that has ended, and not only the last 20")
	cmd.Flags().BoolVar(&asJSON, "json", false, "write one JSON list of all runs")
	return cmd
}
