package main

import (
	"errors"
	"maps"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"lockstep/internal/console"
)

// The annotations of flags.
const (
	settingNote  = "setting"   // the key that the flag overrides
	variableNote = "variables" // further names under which the environment may give it
	oppositeNote = "opposite"  // the flag that undoes it
	cloudNote    = "cloud"     // it means something only to rnow's service
)

func annotate(cmd *cobra.Command, flag, note string, values ...string) {
	if err := cmd.Flags().SetAnnotation(flag, note, values); err != nil {
		panic("lockstep: " + err.Error())
	}
}

// overrideWith ties flags to the settings that they replace.
func overrideWith(cmd *cobra.Command, keys map[string]string) {
	for flag, key := range keys {
		annotate(cmd, flag, settingNote, key)
	}
}

// flagSettings spells the given flags as key=value.
func flagSettings(cmd *cobra.Command) []string {
	var settings []string
	cmd.Flags().Visit(func(f *pflag.Flag) {
		for _, key := range f.Annotations[settingNote] {
			settings = append(settings, key+"="+f.Value.String())
		}
	})
	return settings
}

// alias lets a command's flag go by a second name.
func alias(cmd *cobra.Command, flag, other string) {
	annotate(cmd, flag, variableNote, other)
	cmd.Flags().SetNormalizeFunc(func(_ *pflag.FlagSet, name string) pflag.NormalizedName {
		if name == other {
			name = flag
		}
		return pflag.NormalizedName(name)
	})
}

// toggle adds a flag and its opposite. The last one given wins.
func toggle(cmd *cobra.Command, value *bool, on, off, usage string) {
	cmd.Flags().BoolVar(value, on, *value, usage)
	cmd.Flags().BoolFunc(off, "the opposite of --"+on, func(text string) error {
		set, err := strconv.ParseBool(text)
		*value = !set
		return err
	})
	annotate(cmd, on, oppositeNote, off)
	annotate(cmd, off, oppositeNote, on)
}

// addCloudFlags accepts flags that take a value and have no meaning here.
func addCloudFlags(cmd *cobra.Command, names ...string) {
	for _, name := range names {
		cmd.Flags().String(name, "", "")
		markCloud(cmd, name)
	}
}

func markCloud(cmd *cobra.Command, name string) {
	annotate(cmd, name, cloudNote)
	cmd.Flags().Lookup(name).Hidden = true
}

func noticeCloudFlags(cmd *cobra.Command, log *console.Console) {
	given := map[string]bool{}
	for _, c := range []*cobra.Command{cmd.Root(), cmd} {
		c.Flags().Visit(func(f *pflag.Flag) {
			if _, cloud := f.Annotations[cloudNote]; cloud {
				given["--"+f.Name] = true
			}
		})
	}
	if len(given) > 0 {
		log.Printf("notice: only rnow's service has a use for %s, so this goes on without", strings.Join(slices.Sorted(maps.Keys(given)), ", "))
	}
}

// readVariables takes the flags that were not typed from REINFORCE_<COMMAND>_<FLAG>, as rnow does.
func readVariables(cmd *cobra.Command) error {
	var errs []error
	cmd.Flags().VisitAll(func(f *pflag.Flag) {
		if f.Changed || f.Name == "help" || slices.ContainsFunc(f.Annotations[oppositeNote], cmd.Flags().Changed) {
			return
		}
		if name, value := variableOf(cmd, f); value != "" {
			if err := cmd.Flags().Set(f.Name, flagSpelling(f, value)); err != nil {
				errs = append(errs, usagef("%s: %w", name, err))
			}
		}
	})
	return errors.Join(errs...)
}

func variableOf(cmd *cobra.Command, f *pflag.Flag) (name, value string) {
	for _, command := range append([]string{cmd.Name()}, cmd.Aliases...) {
		for _, flag := range append([]string{f.Name}, f.Annotations[variableNote]...) {
			name = strings.ToUpper(strings.ReplaceAll("REINFORCE_"+command+"_"+flag, "-", "_"))
			if value = os.Getenv(name); value != "" {
				return name, value
			}
		}
	}
	return "", ""
}

// flagSpelling rewrites the words for true and false, and the lists with spaces, that rnow's variables may hold.
func flagSpelling(f *pflag.Flag, value string) string {
	word := strings.ToLower(strings.TrimSpace(value))
	switch isSwitch := f.NoOptDefVal == "true"; {
	case isSwitch && slices.Contains([]string{"yes", "y", "on"}, word):
		return "true"
	case isSwitch && slices.Contains([]string{"no", "n", "off"}, word):
		return "false"
	case isSwitch:
		return word
	case f.Value.Type() == "stringSlice":
		return strings.Join(strings.Fields(strings.ReplaceAll(value, ",", " ")), ",")
	}
	return value
}
