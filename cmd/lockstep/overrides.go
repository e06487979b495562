package main

import (
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// overridesNote marks a command that takes key=value.
const overridesNote = "overrides"

var (
	// No flag has a dot or an underscore. The words are the top-level keys that have neither.
	keyFlag = regexp.MustCompile(`^--([\w-]*[._][^=]*|seed|recursive|description|evals)(=|$)`)
	// After a bare --a.b, this is the next override and not its value.
	nextOverride = regexp.MustCompile(`^\+*([a-z]+[._][\w.\[\]]+|recursive)=`)
	anyFlag      = regexp.MustCompile(`^-[-a-zA-Z]`) // and not -1
)

// spellOverrides rewrites `--a.b v`, `--a.b=v` and a bare `--a.b` as a.b=v and a.b=true, for the commands
// that take overrides. Their order is kept, and DIR stays before them.
func spellOverrides(root *cobra.Command, args []string) []string {
	start := 0
	for start < len(args) && anyFlag.MatchString(args[start]) {
		start += flagLength(root, args[start:])
	}
	if start >= len(args) {
		return args
	}
	cmd, _, err := root.Find(args[start : start+1])
	if err != nil || cmd.Annotations[overridesNote] == "" {
		return args
	}
	flags, rest := slices.Clone(args[:start+1]), args[start+1:]
	var dir, overrides []string
	plain := 0 // arguments so far that are no flags; only the first can be DIR
	addPlain := func(arg string) {
		if plain++; plain == 1 && isProjectDir(arg) {
			dir = []string{arg}
		} else {
			overrides = append(overrides, arg)
		}
	}
	for len(rest) > 0 {
		arg, length := rest[0], 1
		switch {
		case arg == "--":
			for _, arg := range rest[1:] {
				addPlain(arg)
			}
			length = len(rest)
		case !keyFlag.MatchString(arg) && strings.HasPrefix(arg, "-"):
			if length = flagLength(cmd, rest); length > len(rest) {
				return append(flags, arg) // cobra says that its value is missing
			}
			flags = append(flags, rest[:length]...)
		case !keyFlag.MatchString(arg):
			addPlain(arg)
		case strings.Contains(arg, "="):
			overrides = append(overrides, arg[2:])
		case len(rest) == 1 || anyFlag.MatchString(rest[1]) || nextOverride.MatchString(rest[1]):
			overrides = append(overrides, arg[2:]+"=true")
		default:
			overrides, length = append(overrides, arg[2:]+"="+rest[1]), 2
		}
		rest = rest[length:]
	}
	return slices.Concat(flags, []string{"--"}, dir, overrides)
}

// flagLength returns 2 if the flag that starts args takes the next argument as its value, and otherwise 1.
func flagLength(cmd *cobra.Command, args []string) int {
	takesValue := func(f *pflag.Flag) bool { return f != nil && f.NoOptDefVal == "" }
	if name, long := strings.CutPrefix(args[0], "--"); long {
		if takesValue(cmd.Flags().Lookup(name)) {
			return 2
		}
		return 1
	}
	for i := 1; i < len(args[0]); i++ { // -vn 3 is two flags, and -n3 holds its value
		if takesValue(cmd.Flags().ShorthandLookup(args[0][i : i+1])) {
			if i == len(args[0])-1 {
				return 2
			}
			break
		}
	}
	return 1
}

// isProjectDir tells a command's first argument from an override.
func isProjectDir(arg string) bool { return !strings.Contains(arg, "=") || isDir(arg) }
