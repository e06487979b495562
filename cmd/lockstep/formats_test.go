package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

// newSampleWorkspace holds the project and the run that an earlier format version stored.
func newSampleWorkspace(t *testing.T, sample string) *workspace {
	w := newWorkspace(t)
	w.dir = t.TempDir()
	check(t, os.CopyFS(w.dir, os.DirFS(sample)))
	check(t, os.CopyFS(w.path("model"), os.DirFS(w.Model)))
	return w
}

func TestEveryStoredRunOpensWholeAndResumes(t *testing.T) {
	samples, err := filepath.Glob("testdata/formats/[0-9]*")
	if check(t, err); len(samples) == 0 {
		t.Fatal("there are no samples")
	}
	for _, sample := range samples {
		w := newSampleWorkspace(t, sample)
		stored := w.read("run/metrics.jsonl")
		w.succeed("export", "run", "--output", "exported")
		if w.read("exported/adapter_model.safetensors") != w.read("run"+adapterFile) {
			t.Errorf("%s: the export is not the stored adapter", sample)
		}

		assertContains(t, w.succeed("run", "--output", "run", "--resume", "trainer.max_steps=4").stderr, "resuming after step 2 of 4")
		w.succeed("run", "--output", "whole", "trainer.max_steps=4")
		if w.read("run"+adapterFile) != w.read("whole"+adapterFile) {
			t.Errorf("%s: the resumed run ends with another adapter", sample)
		}
		if now := w.read("run/metrics.jsonl"); !strings.HasPrefix(now, stored) || strings.Count(now, "\n") != 4 {
			t.Errorf("%s: the metrics are\n%s", sample, now)
		}
	}
}

func TestANewerFormatIsRefusedAndLeftAlone(t *testing.T) {
	for _, file := range []string{"run/run.json", "run/checkpoints/step-2/checkpoint.json"} {
		w := newSampleWorkspace(t, "testdata/formats/1")
		fixture.EditJSON(t, w.path(file), map[string]any{"version": 99})
		assertContains(t, w.failUnchanged("run", "run", "--output", "run", "--resume", "trainer.max_steps=4"), file, "version 99", "newer")
	}
}
