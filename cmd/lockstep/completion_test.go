package main

import (
	"slices"
	"strings"
	"testing"
)

// offered returns what a shell is told for the last of words, without descriptions.
func (w *workspace) offered(words ...string) []string {
	w.t.Helper()
	lines := strings.Split(strings.TrimSpace(w.succeed(append([]string{"__completeNoDesc"}, words...)...).stdout), "\n")
	return lines[:len(lines)-1] // the last is a directive
}

func TestCompletionOffersCommandsValuesAndRuns(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "trainer.max_steps=1")
	w.succeed("run", "trainer.max_steps=1", "--name", "two words")
	for typed, want := range map[string][]string{
		"ru":                {"run"},
		"run --resu":        {"--resume"},
		"run --device ":     {"auto", "cpu", "cuda"},
		"score --quantize ": {"none", "nf4"},
		"export ":           {"tiny"},
		"trace tail ti":     {"tiny"},
		"eval --adapter t":  {"tiny"},
		"stop other":        {},
	} {
		if got := w.offered(strings.Split(typed, " ")...); !slices.Equal(got, want) {
			t.Errorf("%q: got %q, want %q", typed, got, want)
		}
	}
	if got := w.offered("init", "--template", ""); !slices.Contains(got, "quickstart") {
		t.Errorf("templates: got %q", got)
	}
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		assertContains(t, w.succeed("completion", shell).stdout, "__complete")
	}
}
