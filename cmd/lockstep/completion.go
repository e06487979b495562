package main

import (
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"lockstep/internal/console"
	"lockstep/internal/runs"
	"lockstep/internal/templates"
)

// addCompletions tells the shell what the flags and arguments of cmd and its subcommands can be.
// Nothing is looked up until the shell asks.
func addCompletions(cmd *cobra.Command) {
	cmd.ValidArgsFunction = argumentCompletion(cmd)
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if complete := flagCompletion(cmd, f); complete != nil {
			_ = cmd.RegisterFlagCompletionFunc(f.Name, complete) // it fails only for a flag that is missing or has one
		}
	})
	for _, subcommand := range cmd.Commands() {
		addCompletions(subcommand)
	}
}

// argumentCompletion goes by the usage line. With nil, the shell offers files.
func argumentCompletion(cmd *cobra.Command) cobra.CompletionFunc {
	switch {
	case strings.Contains(cmd.Use, "RUN"):
		return completeRuns
	case strings.Contains(cmd.Use, "DIR"):
		return cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)
	}
	return nil
}

func flagCompletion(cmd *cobra.Command, f *pflag.Flag) cobra.CompletionFunc {
	switch kind := f.Value.Type(); {
	case strings.Contains(kind, "|"): // like auto|cpu|cuda
		return cobra.FixedCompletions(strings.Split(kind, "|"), cobra.ShellCompDirectiveNoFileComp)
	case f.Name == "template":
		return completeTemplates
	case f.Name == "adapter" && cmd.Annotations[overridesNote] != "": // elsewhere it takes only a folder
		return completeRuns
	}
	return nil
}

func completeTemplates(*cobra.Command, []string, string) ([]cobra.Completion, cobra.ShellCompDirective) {
	var choices []cobra.Completion
	for _, name := range templates.Names() {
		choices = append(choices, cobra.CompletionWithDesc(name, templates.Summary(name)))
	}
	return choices, cobra.ShellCompDirectiveNoFileComp
}

// completeRuns offers the names of the user's runs, and leaves it to the shell to offer paths if none fits.
// A name that a shell would have to quote is left out, since not every shell's script does.
func completeRuns(_ *cobra.Command, _ []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
	list, err := runs.UserList()
	if err != nil {
		return nil, cobra.ShellCompDirectiveDefault
	}
	statuses, _ := list.Statuses() // a prompt is no place for an error, and `status` reports it
	var names []cobra.Completion
	for _, s := range statuses {
		if strings.HasPrefix(s.Name, typed) && console.ShellWord(s.Name) == s.Name {
			names = append(names, s.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveDefault
}
