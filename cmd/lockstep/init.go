package main

import (
	"context"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"lockstep/internal/console"
	"lockstep/internal/templates"
)

func initCommand(log *console.Console) *cobra.Command {
	var template string
	options := templates.Options{Log: os.Stderr}
	cmd := &cobra.Command{
		Use:   "init [DIR] --template NAME",
		Short: "Write a project from a template; no file is overwritten",
		Long:  "Write a project from a template; no file is overwritten.\n\nTemplates:",
		Args:  cobra.MaximumNArgs(1),
		RunE: stoppable(func(ctx context.Context, args []string) error {
			dir := "."
			if len(args) > 0 {
				dir = args[0]
			}
			files, err := templates.Write(ctx, dir, template, options)
			if err != nil {
				return err
			}
			if _, err := fmt.Println(console.Escape(strings.Join(files, "\n"))); err != nil {
				return err
			}
			log.Printf("next: %s", strings.Join(templates.Next(template, dir), "\nthen: "))
			return nil
		}),
	}
	for _, name := range templates.Names() {
		cmd.Long += fmt.Sprintf("\n  %-14s %s", name, templates.Summary(name))
	}
	cmd.Flags().StringVarP(&template, "template", "t", "quickstart", "the template's `name`")
	cmd.Flags().StringVarP(&options.Name, "name", "n", "", "the project's `name`")
	cmd.Flags().StringVarP(&options.Dataset, "dataset", "d", "", "for gsm8k, a local `file` in place of the hub's")
	addYesFlag(cmd)
	return cmd
}

func addYesFlag(cmd *cobra.Command) {
	cmd.Flags().BoolP("yes", "y", false, "accepted for rnow's sake; nothing is ever asked")
}
