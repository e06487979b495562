package main

import (
	"os"
	"os/exec"
	"strings"
	"testing"
)

// useBarePython chooses an interpreter that sees no installed package, but those on PYTHONPATH.
func (w *workspace) useBarePython() {
	python, err := exec.LookPath("python3")
	check(w.t, err)
	check(w.t, os.WriteFile(w.path("python"), []byte("#!/bin/sh\nexec '"+python+"' -S \"$@\"\n"), 0o777))
	w.env = append(w.env, "LOCKSTEP_PYTHON="+w.path("python"), "PYTHONPATH="+w.path("packages"), "WANDB_MODE=", "WANDB_BASE_URL=http://127.0.0.1:9")
	check(w.t, os.MkdirAll(w.path("packages/wandb"), 0o777))
}

func TestAMissingWandBPackageIsOnlyAWarning(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.useBarePython()
	for _, command := range []string{"check", "run"} {
		assertContains(t, w.succeed(command, "wandb.project=p").stderr, "nothing will be logged to W&B", "-m pip install wandb")
	}
}

func TestOnlyAConfiguredRunStartsTheWandBWorker(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	w.useBarePython()
	w.write("packages/wandb/__init__.py", "import os\nopen(os.environ['PYTHONPATH'] + '/imported', 'w').close()\nos.kill(os.getpid(), 9)\n")
	for _, line := range []string{
		"run -n plain", "run -n off wandb.mode=disabled",
		"check wandb.project=p", "test wandb.project=p", "eval wandb.project=p data.eval_file=train.jsonl",
	} {
		w.succeed(strings.Fields(line)...)
	}
	w.env = append(w.env, "WANDB_MODE=disabled")
	w.succeed("run", "-n", "told", "wandb.project=p")
	w.assertAbsent("packages/imported")

	w.env = append(w.env, "WANDB_MODE=")
	said := w.succeed("run", "wandb.project=p").stderr
	assertWarnsOnceOfWandB(t, said, "its worker ended (signal: killed)")
	const adapter = "/adapter/adapter_model.safetensors"
	if w.read(defaultRun+adapter) != w.read("runs/plain"+adapter) {
		t.Error("the adapter differs from that of a run without W&B")
	}
}

func assertWarnsOnceOfWandB(t *testing.T, said, reason string) {
	t.Helper()
	if strings.Count(said, "warning: W&B") != 1 || !strings.Contains(said, reason) {
		t.Errorf("want one warning of W&B with %q, got:\n%s", reason, said)
	}
}
