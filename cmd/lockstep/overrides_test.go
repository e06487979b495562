package main

import (
	"io"
	"strings"
	"testing"

	"lockstep/internal/console"
)

func TestSpellingsOfOverrides(t *testing.T) {
	for typed, want := range map[string]string{
		"run --a.b 1 --c.d=x=y e.f=2":          "run -- a.b=1 c.d=x=y e.f=2",
		"run --a.b --c.d -c f.yaml --e.f":      "run -c f.yaml -- a.b=true c.d=true e.f=true",
		"check --a.b c.d=1 --a.b -1":           "check -- a.b=true c.d=1 a.b=-1",
		"run --recursive log_path=out":         "run -- recursive=true log_path=out",
		"run --a.b recursive=1 --c.d lr=1":     "run -- a.b=true recursive=1 c.d=lr=1",
		"eval --a.b 1 demo --json":             "eval --json -- demo a.b=1",
		"test -vn 3 demo --log_path out":       "test -vn 3 -- demo log_path=out",
		"run --seed 3 --name --a.b":            "run --name --a.b -- seed=3",
		"--api-url run run --a.api_key abc==":  "--api-url run run -- a.api_key=abc==",
		"run --learning-rate 0.5 --lr=0.5 -b2": "run --learning-rate 0.5 --lr=0.5 -b2 --",
		"run a.b=1 demo -- --c.d":              "run -- a.b=1 demo --c.d",
		"run a.b=1 --config":                   "run --config",
		"generate --a.b 1":                     "generate --a.b 1",
		"--help":                               "--help",
	} {
		got := spellOverrides(newRoot(console.New(io.Discard)), strings.Fields(typed))
		if strings.Join(got, " ") != want {
			t.Errorf("%s: got %q, want %s", typed, got, want)
		}
	}
}

func TestOverridesMayBeSpelledAsFlags(t *testing.T) {
	w := newWorkspace(t)
	assertContains(t, w.succeed("check", "-c", "config.yml", "--data.batch_size", "50").stderr, "lowered from 50")
	assertContains(t, w.fail("check", "--data.batchsize=1"), "command line", "did you mean data.batch_size?")
	assertContains(t, w.exit(2, "", "check", "--confg", "config.yml").stderr, "unknown flag")
}
