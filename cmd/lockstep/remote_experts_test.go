package main

import (
	"archive/tar"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/safetensors"
	"lockstep/model"
)

// tinkersAdapter writes an adapter of zeros in which, as in Tinker's, an expert's gate and up have an A each.
func tinkersAdapter(t *testing.T, modelDir string, rank int) string {
	config, err := model.ReadConfig(modelDir)
	check(t, err)
	entries := map[string]safetensors.Entry{}
	add := func(module string, experts []int, in, out int) {
		for name, shape := range map[string][]int{"A": {rank, in}, "B": {out, rank}} {
			data := make([]byte, 4*shape[0]*shape[1])
			entries["base_model.model."+module+".lora_"+name+".weight"] = safetensors.Entry{
				DType: safetensors.F32, Shape: slices.Concat(experts, shape), Data: func() []byte { return data },
			}
		}
	}
	sites, shared := config.Sites(), []int{1}
	for _, p := range slices.Concat(sites[:len(sites)-1]...) {
		switch parent, isGateUp := strings.CutSuffix(p.Name, "gate_up_proj"); {
		case p.Experts == 0:
			add(p.Name, nil, p.In, p.Out)
		case isGateUp:
			add(parent+"w1", shared, p.In, p.Out/2)
			add(parent+"w3", shared, p.In, p.Out/2)
			add(parent+"w2", shared, p.Out/2, p.In)
		}
	}
	dir, settings := t.TempDir(), fmt.Appendf(nil, `{"r": %d, "lora_alpha": 32, "target_modules": "all-linear"}`, rank)
	check(t, safetensors.Write(filepath.Join(dir, "adapter_model.safetensors"), entries))
	check(t, os.WriteFile(filepath.Join(dir, "adapter_config.json"), settings, 0o666))
	return dir
}

func TestAnotherServiceMayTrainAnExpertsGateAndUpApart(t *testing.T) {
	w := newWorkspace(t)
	w.Fixture = fixture.LoadWithTokenizer(t, "qwen3_moe")
	adapter := tinkersAdapter(t, w.Model, 6)
	other := w.startService(t.TempDir()).behind(t, func(w http.ResponseWriter, r *http.Request, _ []byte, next http.Handler) {
		switch {
		case strings.HasSuffix(r.URL.Path, "/client/config"):
			_, _ = io.WriteString(w, "{}")
		case strings.HasSuffix(r.URL.Path, "/archive"):
			http.Redirect(w, r, "/tinkers", http.StatusFound)
		case r.URL.Path == "/tinkers":
			archive := tar.NewWriter(w)
			_ = errors.Join(archive.AddFS(os.DirFS(adapter)), archive.Close())
		default:
			next.ServeHTTP(w, r)
		}
	})
	run := []string{"run", other, "model.path=" + w.Model, "model.qlora_alpha=32", "engine.device=auto", "trainer.max_steps=1"}
	for _, settings := range []string{"-o first model.qlora_rank=6", "-o second model.adapter=first/adapter"} {
		if out := w.succeed(slices.Concat(run, strings.Fields(settings))...).stderr; strings.Contains(out, "has not followed") {
			t.Errorf("%s: got %s", settings, out)
		}
	}
	assertContains(t, w.succeed(append(run, "model.qlora_rank=12")...).stderr, "has not followed")
}
