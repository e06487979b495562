package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/run"
)

func exportCommand(log *console.Console) *cobra.Command {
	options := run.ExportOptions{Downloads: os.Stderr}
	cmd := &cobra.Command{
		Use:     "export RUN [--output DIR]",
		Aliases: []string{"download"},
		Short:   "Copy a run's adapter, or merge it into a Hugging Face checkpoint",
		Args:    oneRun,
		RunE: stoppable(func(ctx context.Context, args []string) error {
			if options.Merge && options.Archive {
				return usagef("--keep-archive packs the adapter, so it does not go with --merge")
			}
			folder, err := run.Export(ctx, args[0], options)
			if err == nil {
				log.Printf("wrote %s", folder)
			}
			return err
		}),
	}
	cmd.Flags().StringVarP(&options.Output, "output", "o", "", "the `folder` to write, new or empty (default: model.name, or the run's)")
	cmd.Flags().BoolVar(&options.Merge, "merge", false, "add the adapter to the model's weights")
	cmd.Flags().BoolVar(&options.Archive, "keep-archive", false, "also put a tar file of the adapter into the folder")
	cmd.Flags().StringVarP(&options.Model, "model", "m", "", "the model to merge into, if the run's has moved")
	return cmd
}
