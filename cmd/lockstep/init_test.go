package main

import (
	"testing"
)

func TestInitOverwritesNothing(t *testing.T) {
	w := newWorkspace(t)
	before := w.read("config.yml")
	assertContains(t, w.fail("init", "--template", "sft"), "config.yml")
	if w.read("config.yml") != before {
		t.Error("config.yml changed")
	}
}

func TestInitTakesRnowsFlags(t *testing.T) {
	w := newWorkspace(t)
	out := w.succeed("init", "new", "-t", "start", "-n", "sums", "-d", "mine", "-y")
	assertContains(t, out.stdout, "new/rewards.py")
	assertContains(t, out.stderr, `"mine" is not used`, "next: lockstep run new")
	assertContains(t, w.read("new/config.yml"), "sums")
}
