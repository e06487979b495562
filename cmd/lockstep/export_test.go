package main

import (
	"archive/tar"
	"io"
	"math"
	"os"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

func TestExport(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run")
	w.succeed("export", defaultRun, "--output", "out/adapter")
	if w.read("out"+adapterFile) != w.read(defaultRun+adapterFile) {
		t.Error("the exported adapter differs from the run's")
	}
	assertContains(t, w.fail("export", defaultRun, "--output", "out/adapter"), "already holds files")

	w.succeed("export", defaultRun, "--output", "merged", "--merge")
	rows := []sequence{{Tokens: w.Short.Tokens}}
	adapted := w.score(rows, "--adapter", "out/adapter")[0].Logprobs
	distance := func(logprobs []float32) (sum float64) {
		for i, logp := range logprobs {
			sum += math.Abs(float64(logp - adapted[i]))
		}
		return sum
	}
	merged, base := distance(w.score(rows, "--model", "merged")[0].Logprobs), distance(w.score(rows)[0].Logprobs)
	if !(merged < base/10) {
		t.Errorf("the merged model is %v from the adapted one, and the base %v", merged, base)
	}
	w.succeed("generate", "--model", "merged", "--prompt", "Hi", "--max-tokens", "1")

	check(t, os.Rename(w.Model, w.path("moved")))
	assertContains(t, w.fail("export", defaultRun, "--output", "again", "--merge"), "--model")
	w.succeed("export", defaultRun, "--output", "again", "--merge", "--model", "moved")

	assertContains(t, w.fail("export", ".", "--output", "none"), "no run.json")
	fixture.EditJSON(t, w.path(defaultRun+"/run.json"), map[string]any{"version": 2, "model": []int{1}})
	assertContains(t, w.fail("export", defaultRun, "--output", "none"), "version 2")
}

func TestDownloadTakesAnIDAndNamesItsFolder(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "-n", "v1.5")
	w.succeed("download", w.statuses()[0].ID, "--keep-archive")
	want := w.read("runs/v1.5" + adapterFile)
	archive, packed := tar.NewReader(strings.NewReader(w.read("v1_5/v1_5.tar"))), map[string]string{}
	for header, err := archive.Next(); err == nil; header, err = archive.Next() {
		content, err := io.ReadAll(archive)
		check(t, err)
		packed[header.Name] = string(content)
	}
	if w.read("v1_5/adapter_model.safetensors") != want || packed["adapter_model.safetensors"] != want {
		t.Error("the folder or the archive lacks the run's adapter")
	}
	w.succeed("run", "model.name=My model")
	assertContains(t, w.succeed("download", "tiny").stderr, "wrote My_model")
}

func TestACheckpointStandsForItsRun(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "trainer.save_step=1")
	checkpoint := defaultRun + "/checkpoints/step-1"
	w.succeed("download", checkpoint, "--output", "early")
	if w.read("early/adapter_model.safetensors") != w.read(checkpoint+"/adapter_model.safetensors") {
		t.Error("the exported adapter differs from the checkpoint")
	}
	assertContains(t, w.succeed("test", "--model", checkpoint).stdout, " with ", checkpoint)
	assertContains(t, w.fail("test", "--model", "early"), "give it as --adapter")
}

func TestAnAdapterOfPackedWeightsIsNotQuietlyUsedOnOthers(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run", "model.quantize=nf4", "trainer.max_steps=1")
	for setting, warns := range map[string]bool{"trainer.seed=1": true, "model.quantize=nf4": false, "model.quantize=none": false} {
		out := w.succeed("check", "model.adapter="+defaultRun+"/adapter", setting).stderr
		if strings.Contains(out, "set model.quantize to nf4") != warns {
			t.Errorf("with %s: got %s", setting, out)
		}
	}

	w.succeed("export", defaultRun, "--output", "merged", "--merge")
	rows := []sequence{{Tokens: w.Short.Tokens}}
	merged := w.score(rows, "--model", "merged")[0].Logprobs
	distance := func(quantize string) (sum float64) {
		for i, logp := range w.score(rows, "--adapter", defaultRun+"/adapter", "--quantize", quantize)[0].Logprobs {
			sum += math.Abs(float64(logp - merged[i]))
		}
		return sum
	}
	if packed, plain := distance("nf4"), distance("none"); !(packed < plain/10) {
		t.Errorf("the merged model is %v from the one that was trained, and %v from that in bf16", packed, plain)
	}
}
