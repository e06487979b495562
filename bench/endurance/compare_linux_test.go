package endurance

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
)

const (
	metricsFile    = "metrics.jsonl"
	manifestFile   = "run.json"
	checkpointsDir = "checkpoints"
	adapterFile    = "adapter/adapter_model.safetensors"
)

// result holds, by name, all that must not depend on whether a run was interrupted.
type result map[string]string

// takeResult reads the finished run's folder and removes it.
func (p *project) takeResult() result {
	r := result{}
	for _, name := range p.entries(output) {
		info, err := os.Stat(p.path(output, name))
		check(p.t, err)
		switch {
		case name == metricsFile:
			r[name] = p.fields(p.read(output, name), func(key string) bool { return !varies(key) })
		case name == manifestFile:
			line := strings.ReplaceAll(p.read(output, name), "\n", "")
			r[name] = p.fields(line, func(key string) bool { return key == "status" || key == "steps_done" })
		case info.IsDir(), strings.HasPrefix(name, checkpointsDir) && path.Ext(name) != ".safetensors":
			r[name] = "" // a checkpoint notes the length of the metrics, which have timings
		default:
			r[name] = p.read(output, name)
		}
	}
	check(p.t, os.RemoveAll(p.path(output)))
	return r
}

// varies reports whether a metric tells how a step was computed, rather than what came of it.
func varies(metric string) bool {
	return strings.HasSuffix(metric, "_seconds") || slices.Contains([]string{"time", "memory_bytes", "forward_reused", "logprob_gap"}, metric)
}

// fields rewrites JSON lines with only some of their keys.
func (p *project) fields(lines string, keep func(key string) bool) string {
	var kept strings.Builder
	for line := range strings.Lines(lines) {
		var object map[string]json.RawMessage
		if err := json.Unmarshal([]byte(line), &object); err != nil {
			p.fail("%v in %q", err, line)
		}
		maps.DeleteFunc(object, func(key string, _ json.RawMessage) bool { return !keep(key) })
		check(p.t, json.NewEncoder(&kept).Encode(object))
	}
	return kept.String()
}

// withoutCheckpoints is for runs that were stopped, and so saved at other steps. What is half written stays.
func (r result) withoutCheckpoints() result {
	rest := maps.Clone(r)
	maps.DeleteFunc(rest, func(name, _ string) bool { return strings.HasPrefix(name, checkpointsDir+"/step-") })
	return rest
}

func (p *project) assertSame(got, want result) {
	p.t.Helper()
	var faults []string
	for _, name := range slices.Sorted(maps.Keys(want)) {
		if content, found := got[name]; !found {
			faults = append(faults, name+" is missing")
		} else if content != want[name] {
			faults = append(faults, name+" "+firstDifference(content, want[name]))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(got)) {
		if _, found := want[name]; !found {
			faults = append(faults, name+" is left over")
		}
	}
	if len(faults) > 0 {
		p.fail("the run differs from an uninterrupted one:\n%s", strings.Join(faults, "\n"))
	}
}

func firstDifference(got, want string) string {
	at := 0
	for at < min(len(got), len(want)) && got[at] == want[at] {
		at++
	}
	around := func(text string) string { return text[max(0, at-40):min(len(text), at+40)] }
	return fmt.Sprintf("differs in line %d: got %q, want %q", 1+strings.Count(got[:at], "\n"), around(got), around(want))
}

// assertExercised makes sure that equal results mean something: every step changed the adapter, and
// the logs that are compared exist.
func (p *project) assertExercised(s scenario, r result) {
	p.t.Helper()
	needed := []string{adapterFile, "evals.jsonl", "eval.json"}
	if s.kind == "rl" || s.kind == "distill" {
		needed = append(needed, "rollouts.jsonl")
	}
	for _, name := range needed {
		if r[name] == "" {
			p.fail("the run has no %s", name)
		}
	}
	logged, calls := 0, 0
	for line := range strings.Lines(r[metricsFile]) {
		var step struct {
			Step       int     `json:"step"`
			GradNorm   float64 `json:"grad_norm"`
			ToolCalls  int     `json:"tool_calls"`
			ToolErrors int     `json:"tool_errors"`
			Unscored   int     `json:"unscored"`
		}
		check(p.t, json.Unmarshal([]byte(line), &step))
		if logged++; step.Step != logged || step.GradNorm <= 0 || step.Unscored > 0 {
			p.fail("line %d of the metrics is %s", logged, line)
		}
		calls += step.ToolCalls - step.ToolErrors
	}
	if logged != p.steps || s.kind == "rl" && calls == 0 {
		p.fail("the run has %d steps and %d good tool calls", logged, calls)
	}
}
