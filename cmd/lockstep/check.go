package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/run"
)

func checkCommand(log *console.Console) *cobra.Command {
	flags := projectFlags{log: log}
	cmd := &cobra.Command{
		Use:   "check [DIR] [key=value...]",
		Short: "Validate a project, and show its token counts and memory plan; runs none of its code",
		RunE:  flags.withOptions(checkProject),
	}
	flags.addFlags(cmd)
	addTrainingFlags(cmd)
	return cmd
}

func checkProject(ctx context.Context, o run.Options) error {
	return run.Check(ctx, o, deviceOf, os.Stdout)
}
