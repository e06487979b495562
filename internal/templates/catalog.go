package templates

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"lockstep/internal/console"
)

// ErrUnknown marks a name that is not one of Names.
var ErrUnknown = errors.New("unknown template")

// template is a folder under files/, and the data that goes with it.
type template struct {
	name    string
	alias   string // what rnow also calls it
	summary string
	data    func(context.Context, Options) (files, error)
	runs    []string // the arguments of each `lockstep run`, if one plain run is not all
}

func catalog() []template {
	afterWarmup := []string{"--config warmup.yml", "model.path=warmup"}
	return []template{
		{name: "blank", alias: "new", summary: "an RL configuration, and one row to replace", data: generated(nil)},
		{name: "quickstart", summary: "GRPO with built-in rewards", data: generated(quickstartData)},
		{name: "sft", summary: "supervised fine-tuning on conversations", data: generated(nil)},
		{name: "rl-single", alias: "start", summary: "GRPO with rewards written in Python", data: generated(nil)},
		{
			name: "rl-tools", summary: "an agent with a tool: a supervised warm-up, then GRPO", data: generated(shopData),
			runs: afterWarmup,
		},
		{name: "distill", summary: "on-policy distillation from a teacher", data: generated(quickstartData)},
		{name: "midtrain", alias: "posttrain", summary: "continued pretraining on plain text", data: generated(logbookData)},
		{name: "gsm8k", summary: "GRPO on GSM8K, from the hub or a local file", data: gsm8kData},
		{name: "number-search", summary: "an agent that writes Python to find a number from hints", data: generated(nil), runs: afterWarmup},
		{name: "textcraft", summary: "an agent that crafts items from recipes, alone or with sub-agents", data: generated(nil)},
		{name: "codegrep", summary: "an agent that finds the files for a change to a repository", data: generated(nil)},
	}
}

// generated makes the data of a template that reads no data set. generate is nil if all of it is stored.
func generated(generate func() files) func(context.Context, Options) (files, error) {
	return func(_ context.Context, o Options) (files, error) {
		if o.Dataset != "" { // rnow's flag is a label, so it is no error
			_, _ = fmt.Fprintf(o.Log, "notice: the data set %q is not used: only the gsm8k template reads one\n", o.Dataset)
		}
		if generate == nil {
			return files{}, nil
		}
		return generate(), nil
	}
}

func find(name string) (template, error) {
	for _, t := range catalog() {
		if name != "" && (name == t.name || name == t.alias) {
			return t, nil
		}
	}
	return template{}, fmt.Errorf("%w %q: choose one of %s", ErrUnknown, name, strings.Join(Names(), ", "))
}

// Names lists the templates.
func Names() []string {
	var names []string
	for _, t := range catalog() {
		names = append(names, t.name)
	}
	return names
}

// Summary says in a few words what a template holds.
func Summary(name string) string {
	t, _ := find(name) // an unknown one holds nothing
	return t.summary
}

// Next returns the commands that train a template that was written to dir, in order.
func Next(name, dir string) []string {
	run := "lockstep run " + console.ShellWord(dir)
	t, _ := find(name)
	if t.runs == nil {
		return []string{run}
	}
	var commands []string
	for _, arguments := range t.runs {
		commands = append(commands, run+" "+arguments)
	}
	return commands
}
