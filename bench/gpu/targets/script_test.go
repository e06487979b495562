package main

import (
	"compress/gzip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// runLate runs the bundle's script on the given stages with its time already spent, and returns its output.
func runLate(t *testing.T, stages string) string {
	t.Helper()
	script, err := os.ReadFile("../run.sh")
	if err != nil {
		t.Fatal(err)
	}
	bundle := t.TempDir()
	var empty strings.Builder
	if err := gzip.NewWriter(&empty).Close(); err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"run.sh": string(script), "targets": "#!/bin/sh\n", "VERSION.bundle": "",
		"lockstep.gz": empty.String(), "engine.test.gz": empty.String(), "cuda.test.gz": empty.String(),
	} {
		if err := os.WriteFile(filepath.Join(bundle, name), []byte(text), 0o777); err != nil {
			t.Fatal(err)
		}
	}
	command := exec.Command("bash", filepath.Join(bundle, "run.sh"), "--only", stages, "--minutes", "1")
	command.Env = append(os.Environ(), "OUT="+bundle, "PYTHON=true", "SECONDS=60") // bash counts on from there
	output, err := command.CombinedOutput()
	if err == nil {
		t.Errorf("the run passed without its stages:\n%s", output)
	}
	if _, err := os.Stat(filepath.Join(bundle, "lockstep")); err == nil {
		t.Error("the run left an unpacked program in the bundle")
	}
	return string(output)
}

func TestFinishingAPeerRepeatsTheStepThatItIsComparedWith(t *testing.T) {
	for late, want := range map[string]string{
		"decode,torch-kernels": "decode,torch-kernels",
		"transformers":         "grpo,transformers",
		"kernels,trl-vllm":     "grpo,kernels,trl-vllm",
		"trl":                  "grpo,trl",
		"grpo,trl":             "grpo,trl",
	} {
		if got := runLate(t, late); !strings.Contains(got, "To finish: run.sh --only "+want+" --minutes 2\n") {
			t.Errorf("with %s left, want the advice to run %s:\n%s", late, want, got)
		}
	}
}
