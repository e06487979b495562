package main

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"testing"
)

type status struct {
	ID     string   `json:"id"`
	Name   string   `json:"name"`
	Kind   string   `json:"kind"`
	State  string   `json:"state"`
	Step   int      `json:"step"`
	Steps  int      `json:"steps"`
	Reward *float64 `json:"reward_mean"`
	Folder string   `json:"folder"`
}

func (w *workspace) statuses() []status {
	w.t.Helper()
	return decode[[]status](w.t, w.succeed("status", "--json").stdout)
}

// startUntil starts the program, and returns once it has written a line that opens with prefix.
func (w *workspace) startUntil(prefix string, args ...string) *exec.Cmd {
	w.t.Helper()
	cmd := w.command(args...)
	pipe, err := cmd.StderrPipe()
	check(w.t, err)
	check(w.t, cmd.Start())
	stderr := bufio.NewReader(pipe)
	for line := ""; !strings.HasPrefix(line, prefix); {
		line, err = stderr.ReadString('\n')
		check(w.t, err)
	}
	go func() { _, _ = io.Copy(io.Discard, stderr) }()
	return cmd
}

// elsewhere returns the same user in another working directory.
func (w *workspace) elsewhere() *workspace {
	other := *w
	other.dir = w.t.TempDir()
	return &other
}

func TestStopSavesTheAdapterBeforeItReturns(t *testing.T) {
	w := newWorkspace(t)
	away := w.elsewhere()
	assertContains(t, away.succeed("status").stderr, "no runs")
	cmd := w.startUntil("step 2/", "run", "trainer.max_steps=1000000")
	s := away.statuses()[0]
	if s.State != "running" || s.Step < 1 || s.Steps != 1000000 || s.Reward == nil || s.Folder != w.path(defaultRun) {
		t.Errorf("got %+v", s)
	}
	assertContains(t, away.succeed("status").stdout, s.ID[:8], "tiny", "running", "reward ", s.Folder)

	out := away.succeed("stop", s.ID[:8], "--save-model", "-y")
	adapter, done := w.read(defaultRun+adapterFile), len(w.steps())
	assertContains(t, out.stdout, "interrupted", fmt.Sprint(done, "/1000000"))
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 {
		t.Errorf("the run ended with %v", err)
	}
	w.succeed("run", "--name", "whole", fmt.Sprint("trainer.max_steps=", done))
	if adapter != w.read("runs/whole"+adapterFile) {
		t.Errorf("the adapter is not that of step %d", done)
	}
	assertContains(t, w.succeed("stop", defaultRun).stderr, "already ended")
	assertContains(t, w.fail("stop", "nonsense"), "lockstep status")
}

func TestAKilledRunShowsAsSuch(t *testing.T) {
	w := newWorkspace(t)
	cmd := w.startUntil("step 2/", "run", "trainer.max_steps=1000000")
	check(t, cmd.Process.Kill())
	_ = cmd.Wait()
	if s := w.statuses()[0]; s.State != "killed" || s.Step < 1 {
		t.Errorf("got %+v", s)
	}
	assertContains(t, w.succeed("stop", "tiny").stdout, "killed")
	assertContains(t, w.fail("export", "tiny"), "no final adapter")
}

func TestStopEndsAnEval(t *testing.T) {
	w := newWorkspace(t)
	w.write("train.jsonl", strings.Repeat(w.read("train.jsonl"), 100))
	cmd := w.startUntil("eval ", "eval", "--samples", "256", "rollout.max_tokens=2000")
	if s := w.statuses()[0]; s.Kind != "eval" || s.State != "running" {
		t.Errorf("got %+v", s)
	}
	w.succeed("stop", "tiny")
	if err := cmd.Wait(); cmd.ProcessState.ExitCode() != 1 || len(w.statuses()) != 0 {
		t.Errorf("it ended with %v, and left %v", err, w.statuses())
	}
}

func TestARunContinuesFromAnotherByItsID(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run")
	w.succeed("run", "--output", "by-id", "model.path="+w.statuses()[0].ID)
	w.succeed("run", "--output", "by-adapter", "--adapter", defaultRun+"/adapter")
	if got := w.read("by-id" + adapterFile); got != w.read("by-adapter"+adapterFile) || got == w.read(defaultRun+adapterFile) {
		t.Error("the run did not start from the earlier one's adapter")
	}
}
