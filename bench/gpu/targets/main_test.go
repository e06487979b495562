package main

import (
	"encoding/json"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"lockstep/internal/bench"
)

func TestTableReadsTheBenchmarksReports(t *testing.T) {
	var paths []string
	for stage, report := range map[string]any{
		"sft-0.6b":     bench.StepReport{TokensPerSecond: 60000},
		"decode":       bench.DecodeReport{Batches: []bench.DecodeBatch{{CopyShare: 0.9}, {CopyShare: 0.5}}},
		"grpo":         bench.StepReport{StepSeconds: 4},
		"transformers": map[string]float64{"step_seconds": 20},
	} {
		text, err := json.Marshal(report)
		if err != nil {
			t.Fatal(err)
		}
		path := filepath.Join(t.TempDir(), stage+".json")
		if err := os.WriteFile(path, text, 0o666); err != nil {
			t.Fatal(err)
		}
		paths = append(paths, path)
	}
	results, err := read(paths)
	if err != nil {
		t.Fatal(err)
	}
	got := table(targets(results), false)
	for _, want := range []string{
		`0.6B +60.0k tokens/s +54.0k .* below the goal`, `4B +- +16.0k .* not measured`, `50% +60% +85% +BELOW THE MUST`,
		`PEFT +5.0x +5.0x +- +reached`, `vLLM +- +- +2.0x +not measured`,
	} {
		if !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("no line matches %q:\n%s", want, got)
		}
	}
	if got := table(targets(results), true); strings.Contains(got, "reached") {
		t.Errorf("a rehearsal was judged:\n%s", got)
	}
}
