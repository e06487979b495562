//go:build reference

package reference

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const (
	realModel = "HuggingFaceTB/SmolLM2-135M-Instruct"
	// logprobTolerance is what the CPU back end promises for bf16 checkpoints.
	logprobTolerance = 1e-3
)

// object is a JSON object.
type object = map[string]any

// tools runs the two programs that are compared.
type tools struct {
	binary, interpreter string
}

func TestAgainstPython(t *testing.T) {
	p := tools{binary: filepath.Join(t.TempDir(), "lockstep"), interpreter: os.Getenv("LOCKSTEP_REFERENCE_PYTHON")}
	if p.interpreter == "" {
		t.Fatal("set LOCKSTEP_REFERENCE_PYTHON to a Python with torch, transformers, peft and bitsandbytes, or run make check-reference")
	}
	execute(t, nil, "go", "build", "-o", p.binary, "lockstep/cmd/lockstep")
	t.Run("GRPO", p.testGRPO)
	t.Run("SFT", p.testSFT)
	t.Run("Export", p.testExport)
	t.Run("Variants", p.testVariants)
	t.Run("RealModel", p.testRealModel)
	t.Run("SharedCache", p.testSharedCache)
}

func (p tools) lockstep(t *testing.T, input []object, args ...string) []byte {
	t.Helper()
	return execute(t, jsonLines(t, input), p.binary, args...)
}

func (p tools) python(t *testing.T, script string, input ...object) []byte {
	t.Helper()
	return execute(t, jsonLines(t, input), p.interpreter, "-B", filepath.Join("testdata", script))
}

// train writes a project, runs it on the CPU, and returns the run's folder.
func (p tools) train(t *testing.T, config object, rows []object) string {
	t.Helper()
	dir := t.TempDir()
	rewards, err := os.ReadFile("testdata/rewards.py")
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, "rewards.py"), rewards, 0o666))
	must(t, os.WriteFile(filepath.Join(dir, "config.yml"), jsonLines(t, []object{config}), 0o666))
	must(t, os.WriteFile(filepath.Join(dir, "train.jsonl"), jsonLines(t, rows), 0o666))
	run := filepath.Join(dir, "run")
	p.lockstep(t, nil, "run", dir, "--output", run, "--device", "cpu")
	return run
}

// scored is a line of lockstep score, or of score.py.
type scored struct {
	Tokens   []int32
	Logprobs []float64
}

// subject is a model with an adapter, or without one if that is empty.
type subject struct{ model, adapter string }

func (p tools) score(t *testing.T, s subject, rows []object, flags ...string) []scored {
	t.Helper()
	args := append([]string{"score", "--device", "cpu", "--model", s.model}, flags...)
	if s.adapter != "" {
		args = append(args, "--adapter", s.adapter)
	}
	return parseLines[scored](t, p.lockstep(t, rows, args...))
}

// scoreInPython takes several subjects, since starting PyTorch is most of the work.
func (p tools) scoreInPython(t *testing.T, rows []object, subjects ...subject) [][]scored {
	t.Helper()
	var jobs []object
	for _, s := range subjects {
		jobs = append(jobs, object{"model": s.model, "adapter": s.adapter, "rows": rows})
	}
	return parseLines[[]scored](t, p.python(t, "score.py", jobs...))
}

// logprobGaps returns the largest and the mean difference in logprobs. The tokens must be equal.
func logprobGaps(t *testing.T, got, want []scored) (largest, mean float64) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("%d rows, want %d", len(got), len(want))
	}
	count := 0
	for row := range want {
		if !slices.Equal(got[row].Tokens, want[row].Tokens) || len(got[row].Logprobs) != len(want[row].Logprobs) {
			t.Fatalf("row %d: tokens %v with %d logprobs, want %v", row, got[row].Tokens, len(got[row].Logprobs), want[row].Tokens)
		}
		for i, logprob := range want[row].Logprobs {
			gap := math.Abs(got[row].Logprobs[i] - logprob)
			largest = max(largest, gap)
			mean += gap
			count++
		}
	}
	return largest, mean / float64(count)
}

func requireSameLogprobs(t *testing.T, what string, got, want []scored) {
	t.Helper()
	largest, _ := logprobGaps(t, got, want)
	requireWithin(t, what+": largest logprob difference", largest, logprobTolerance)
}

func requireWithin(t *testing.T, what string, measured, limit float64) {
	t.Helper()
	t.Logf("%s: %.2g (limit %.2g)", what, measured, limit)
	if !(measured <= limit) {
		t.Errorf("%s is over its limit", what)
	}
}

func conversation(turns ...string) object {
	var messages []object
	for i, content := range turns {
		messages = append(messages, object{"role": []string{"user", "assistant"}[i%2], "content": content})
	}
	return object{"messages": messages}
}

func execute(t *testing.T, input []byte, program string, args ...string) []byte {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin = bytes.NewReader(input)
	var log bytes.Buffer
	cmd.Stderr = &log
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", program, strings.Join(args, " "), err, &log)
	}
	return output
}

func jsonLines(t *testing.T, rows []object) []byte {
	t.Helper()
	var text bytes.Buffer
	for _, row := range rows {
		must(t, json.NewEncoder(&text).Encode(row))
	}
	return text.Bytes()
}

func parseLines[T any](t *testing.T, text []byte) []T {
	t.Helper()
	var values []T
	for line := range bytes.Lines(text) {
		var value T
		must(t, json.Unmarshal(line, &value))
		values = append(values, value)
	}
	if len(values) == 0 {
		t.Fatal("no output")
	}
	return values
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
