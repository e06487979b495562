package lockstep_test

import (
	"os/exec"
	"slices"
	"strings"
	"testing"
)

// layers lists the packages that compute, from the bottom up. Each may import only earlier layers.
var layers = [][]string{
	{"kernels"},
	{"kernels/cpu", "kernels/cuda", "kernels/kerneltest", "lora", "internal/packing"},
	{"internal/tensorname"},
	{"model", "internal/tinker/store"},
	{"internal/transformer"},
	{"engine"},
	{"internal/schedule", "internal/host"},
	{"grpo", "internal/sft"},
	{"agent"},
	{"internal/envs", "internal/scripted"},
	{"internal/envs/numbersearch", "internal/envs/textcraft", "internal/envs/codegrep", "internal/envs/python"},
	{"internal/tinker/client", "internal/tinker/server", "internal/openai"},
	{"internal/run", "internal/serve", "internal/infer", "internal/doctor"},
	{"."},
	{"internal/bench"},
	{"bench"},
	{"cmd", "examples"},
}

// layerOf returns a package's index in layers, or -1 for one that must stay independent of them all.
func layerOf(name string) int {
	if top, _, _ := strings.Cut(name, "/"); top == "cmd" || top == "examples" || top == "bench" {
		name = top
	}
	return slices.IndexFunc(layers, func(layer []string) bool { return slices.Contains(layer, name) })
}

// objection says why one of our packages may not import another, or returns "".
func objection(importer, imported string) string {
	switch {
	case (imported == "kernels/cpu" || imported == "kernels/cuda") && !slices.Contains([]string{".", "internal/bench", "bench/overlap"}, importer):
		return "only the root package, and the benchmarks that have no model to open, may choose a back end"
	case imported == "internal/cuda/emulator" && !strings.HasPrefix(importer, imported):
		return "the emulator is for tests"
	case imported == "internal/fixture" || imported == "internal/runlog/runlogtest":
		return "fixtures are for tests"
	case importer == "grpo" && imported == "kernels":
		return "grpo never sees a tensor"
	case layerOf(imported) >= 0 && layerOf(importer) <= layerOf(imported):
		return "imports go down the layers only"
	}
	return ""
}

func TestImportsGoOneWay(t *testing.T) {
	listing, err := exec.Command("go", "list", "-f", `{{.ImportPath}} {{join .Imports " "}}`, "./...").Output()
	if err != nil {
		t.Fatal(err)
	}
	checked := 0
	for line := range strings.Lines(string(listing)) {
		var ours []string
		for _, path := range strings.Fields(line) {
			if path == "lockstep" {
				ours = append(ours, ".")
			} else if name, found := strings.CutPrefix(path, "lockstep/"); found {
				ours = append(ours, name)
			}
		}
		for _, imported := range ours[1:] {
			checked++
			if reason := objection(ours[0], imported); reason != "" {
				t.Errorf("%s imports %s: %s", ours[0], imported, reason)
			}
		}
	}
	if checked == 0 {
		t.Fatal("go list showed no imports between our packages")
	}
}
