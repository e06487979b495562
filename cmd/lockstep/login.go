package main

import (
	"github.com/spf13/cobra"

	"lockstep/internal/console"
)

// accountCommands succeed and do nothing, so that a script written for rnow goes on to its next line.
func accountCommands(log *console.Console) []*cobra.Command {
	explain := func(*cobra.Command, []string) {
		log.Printf("Lockstep runs on this machine, so there is nothing to log in to yet. For a gated model on the hub, set HF_TOKEN.")
	}
	login := &cobra.Command{Use: "login", Args: cobra.NoArgs, Hidden: true, Run: explain}
	login.Flags().BoolP("force", "f", false, "accepted for rnow's sake")
	return []*cobra.Command{
		login,
		{Use: "logout", Args: cobra.NoArgs, Hidden: true, Run: explain},
		{Use: "orgs [ORG]", Args: cobra.MaximumNArgs(1), Hidden: true, Run: explain},
	}
}
