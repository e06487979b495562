package main

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"lockstep/internal/bench"
)

func TestBenchComparesWithASavedResult(t *testing.T) {
	w := newWorkspace(t)
	file := w.path("saved.json")
	sft := func(more ...string) []string {
		return append(strings.Fields("bench step --device cpu --threads 1 --memory 1GiB -m tiny --kind sft --length 8 --steps 1"), more...)
	}
	assertContains(t, w.succeed(sft("--save", file)...).stdout, "peak memory", "tokens/s")
	var saved, now bench.StepReport
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal(text, &saved); err != nil {
		t.Fatal(err)
	}
	if err := json.Unmarshal([]byte(w.succeed(sft("--compare", file, "--json")...).stdout), &now); err != nil {
		t.Fatal(err)
	}
	want := bench.Ratio{Name: "step", SavedSeconds: saved.StepSeconds, Seconds: now.StepSeconds, Speedup: saved.StepSeconds / now.StepSeconds}
	if c := now.Comparison; len(c.Notices) != 0 || len(c.Rows) != 4 || c.Rows[3] != want {
		t.Errorf("got %+v, want a last row of %+v", c, want)
	}

	other := w.succeed(sft("--compare", file, "--threads", "2", "--length", "9")...)
	assertContains(t, other.stdout, "speedup", "another device", "other work")
	assertContains(t, w.fail("bench", "step", "--compare", file), "saved.json", "--kind sft", "--kind grpo")
	assertContains(t, w.fail("bench", "decode", "--compare", file), "cannot be compared")
	if err := os.WriteFile(file, []byte("{}"), 0o666); err != nil {
		t.Fatal(err)
	}
	assertContains(t, w.fail("bench", "kernels", "--compare", file), "not a benchmark's result")
}

func TestBenchRefusesBadFlagsBeforeMeasuring(t *testing.T) {
	w := newWorkspace(t)
	assertContains(t, w.exit(2, "", "bench", "step", "--memory", "3.5").stderr, "3.5GiB")
	assertContains(t, w.exit(2, "", "bench", "step", "--quantize", "int8").stderr, "nf4 or none")
	assertContains(t, w.exit(2, "", "bench", "decode", "--threads", "-1").stderr, "--threads")
	assertContains(t, w.fail("bench", "kernels", "--save", w.path("absent/result.json")), "absent")
}
