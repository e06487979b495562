package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// result holds the fields of any stage's JSON that the table needs.
type result struct {
	TokensPerSecond float64 `json:"tokens_per_s"`
	StepSeconds     float64 `json:"step_seconds"`
	Batches         []struct {
		CopyShare float64 `json:"copy_share"`
	} `json:"batches"`
}

// target is one line of the table. A value of 0 was not measured, and a must or goal of 0 is not set.
type target struct {
	name, format      string
	value, must, goal float64
}

func main() {
	rehearsal := flag.Bool("rehearsal", false, "the stages ran on the CPU or at small sizes, so judge nothing")
	flag.Parse()
	results, err := read(flag.Args())
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	fmt.Print(table(targets(results), *rehearsal))
}

func read(paths []string) (map[string]result, error) {
	results := map[string]result{}
	for _, path := range paths {
		text, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		var r result
		if err := json.Unmarshal(text, &r); err != nil {
			return nil, fmt.Errorf("%s: %w", path, err)
		}
		results[strings.TrimSuffix(filepath.Base(path), ".json")] = r
	}
	return results, nil
}

func targets(results map[string]result) []target {
	step := results["grpo"].StepSeconds
	against := func(peer string) float64 {
		if step == 0 {
			return 0
		}
		return results[peer].StepSeconds / step
	}
	return []target{
		{"LoRA training, rank 16, packed 2,048, Qwen3-0.6B", "%.1fk tokens/s", results["sft-0.6b"].TokensPerSecond / 1000, 54, 100},
		{"The same, Qwen3-4B", "%.1fk tokens/s", results["sft-4b"].TokensPerSecond / 1000, 16, 25},
		{"Decode, Qwen3-4B, least share of copy at batch 1 to 32", "%.0f%%", 100 * results["decode"].leastCopyShare(), 60, 85},
		{"GRPO step, Qwen3-0.6B, 32 x 256 + 8 x 512", "%.2f s", step, 0, 0},
		{"  against Transformers with PEFT", "%.1fx", against("transformers"), 5, 0},
		{"  against TRL", "%.1fx", against("trl"), 0, 0},
		{"  against TRL with vLLM", "%.1fx", against("trl-vllm"), 0, 2},
	}
}

func (r result) leastCopyShare() float64 {
	var shares []float64
	for _, b := range r.Batches {
		shares = append(shares, b.CopyShare)
	}
	if len(shares) == 0 {
		return 0
	}
	return slices.Min(shares)
}

func table(targets []target, rehearsal bool) string {
	line := func(name, measured, must, goal, verdict string) string {
		return strings.TrimRight(fmt.Sprintf("%-55s %16s %15s %16s  %s", name, measured, must, goal, verdict), " ") + "\n"
	}
	text := line("Targets for one H100", "measured", "must", "goal", "")
	for _, t := range targets {
		verdict := t.verdict()
		if rehearsal && t.value > 0 {
			verdict = "a rehearsal, not this measurement"
		}
		text += line(t.name, t.show(t.value), t.show(t.must), t.show(t.goal), verdict)
	}
	return text
}

func (t target) show(value float64) string {
	if value == 0 {
		return "-"
	}
	return fmt.Sprintf(t.format, value)
}

func (t target) verdict() string {
	switch {
	case t.value == 0:
		return "not measured"
	case t.value < t.must:
		return "BELOW THE MUST"
	case t.value < t.goal:
		return "below the goal"
	case t.must+t.goal > 0:
		return "reached"
	}
	return ""
}
