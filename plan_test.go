package lockstep_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lockstep"
	"lockstep/engine"
	"lockstep/internal/cuda/emulator"
	"lockstep/lora"
)

// folderOf returns a folder that holds only the config.json of a published model's shape.
func folderOf(t *testing.T, shape string) string {
	t.Helper()
	config, err := os.ReadFile(filepath.Join("testdata", "shapes", shape+".json"))
	dir := t.TempDir()
	if err = errors.Join(err, os.WriteFile(filepath.Join(dir, "config.json"), config, 0o666)); err != nil {
		t.Fatal(err)
	}
	return dir
}

func leastOnAGPU(t *testing.T, shape, quantize string, targets ...string) engine.MemoryPlan {
	t.Helper()
	limits := engine.Limits{Memory: 1, Context: 4096, Sequences: 64, Rank: 16, Snapshots: 1, Targets: targets}
	_, err := lockstep.Plan(t.Context(), folderOf(t, shape), lockstep.Options{Device: "cuda", Quantize: quantize, Limits: limits})
	refusal, ok := errors.AsType[*engine.MemoryError](err)
	if !ok {
		t.Fatalf("%s in one byte: got %v", shape, err)
	}
	return refusal.Least
}

func TestTheDocsGiveThePlannedMemory(t *testing.T) {
	emulator.Use(t)
	page, err := os.ReadFile("docs/memory.md")
	if err != nil {
		t.Fatal(err)
	}
	gibibytes := func(bytes int) string { return fmt.Sprintf("%.1f", float64(bytes)/(1<<30)) }
	for _, shape := range strings.Fields("Qwen3-0.6B Qwen3-8B Qwen3-32B Qwen2.5-7B Llama-3.1-8B Qwen3-30B-A3B gpt-oss-20b gpt-oss-120b") {
		published, packed := leastOnAGPU(t, shape, "none"), leastOnAGPU(t, shape, "nf4")
		row := strings.Join([]string{
			"| " + shape, gibibytes(published.Weights), gibibytes(published.Total()),
			gibibytes(leastOnAGPU(t, shape, "none", lora.Attention).Total()), gibibytes(packed.Weights), gibibytes(packed.Total()) + " |",
		}, " | ")
		if !strings.Contains(string(page), row) {
			t.Errorf("docs/memory.md lacks the row\n%s", row)
		}
	}
}
