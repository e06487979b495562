package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/programtest"
)

// binary is the program under test, which every test runs as a user would.
var binary string

func TestMain(m *testing.M) { os.Exit(programtest.Run(m, &binary)) }

// workspace is a working directory that holds a project, and a tiny model to train.
type workspace struct {
	fixture.Fixture
	t   testing.TB
	dir string
	env []string
}

// The random model's replies vary in length, so this reward tells them apart.
const lengthReward = `"rewards": ["length"], "metadata": {"max_length": 1}`

func promptRow(prompt, rest string) string {
	return fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], %s}`+"\n", prompt, rest)
}

func newWorkspace(t testing.TB) *workspace {
	w := &workspace{Fixture: fixture.LoadWithTokenizer(t, "qwen3"), t: t, dir: t.TempDir()}
	w.env = []string{"HF_HOME=" + t.TempDir(), "HF_HUB_CACHE=", "HF_TOKEN=", "HF_HUB_OFFLINE=1", "LOCKSTEP_STATE_DIR=" + t.TempDir()}
	w.env = append(w.env, "WANDB_MODE=disabled") // whatever a config says, unless a test has a stand-in
	w.write("config.yml", fmt.Sprintf(`project_name: tiny
dataset_type: rl
data: {batch_size: 2, group_size: 4}
model: {path: %q, qlora_rank: 4}
rollout: {max_tokens: 8}
trainer: {max_steps: 3, learning_rate: 0.01}
engine: {device: cpu}
`, w.Model))
	w.write("train.jsonl", promptRow("one", lengthReward)+promptRow("two", lengthReward)+promptRow("three", lengthReward))
	return w
}

func (w *workspace) path(name string) string {
	if filepath.IsAbs(name) {
		return name
	}
	return filepath.Join(w.dir, name)
}

func (w *workspace) write(name, content string) {
	w.t.Helper()
	check(w.t, os.WriteFile(w.path(name), []byte(content), 0o666))
}

func (w *workspace) read(name string) string {
	w.t.Helper()
	content, err := os.ReadFile(w.path(name))
	check(w.t, err)
	return string(content)
}

func (w *workspace) assertAbsent(name string) {
	w.t.Helper()
	if _, err := os.Stat(w.path(name)); err == nil {
		w.t.Errorf("%s exists", name)
	}
}

func (w *workspace) command(args ...string) *exec.Cmd {
	cmd := exec.CommandContext(w.t.Context(), binary, args...)
	cmd.Dir = w.dir
	cmd.Env = append(os.Environ(), w.env...)
	return cmd
}

type output struct{ stdout, stderr string }

// exit runs the program with the given input, and ends the test unless it exits with code.
func (w *workspace) exit(code int, input string, args ...string) output {
	w.t.Helper()
	var stdout, stderr strings.Builder
	cmd := w.command(args...)
	cmd.Stdin = strings.NewReader(input)
	cmd.Stdout = &stdout
	cmd.Stderr = &stderr
	if err := cmd.Run(); cmd.ProcessState.ExitCode() != code {
		w.t.Fatalf("lockstep %s: got %v, want exit status %d\n%s%s", strings.Join(args, " "), err, code, &stdout, &stderr)
	}
	return output{stdout.String(), stderr.String()}
}

func (w *workspace) succeed(args ...string) output {
	w.t.Helper()
	return w.exit(0, "", args...)
}

// fail returns the standard error of a command that must exit with 1.
func (w *workspace) fail(args ...string) string {
	w.t.Helper()
	return w.exit(1, "", args...).stderr
}

// sequence is a line of tokenize, score or generate, or a sequence in rollouts.jsonl.
type sequence struct {
	Tokens   []int32   `json:"tokens"`
	Mask     []int     `json:"mask,omitempty"`
	Logprobs []float32 `json:"logprobs,omitempty"`
	Text     string    `json:"text,omitempty"`
	Finish   string    `json:"finish,omitempty"`
}

// score runs `lockstep score` on the CPU, with further flags.
func (w *workspace) score(rows []sequence, flags ...string) []sequence {
	w.t.Helper()
	var input bytes.Buffer
	for _, row := range rows {
		check(w.t, json.NewEncoder(&input).Encode(sequence{Tokens: row.Tokens}))
	}
	args := append([]string{"score", "--model", w.Model, "--device", "cpu"}, flags...)
	scored := decodeLines[sequence](w.t, w.exit(0, input.String(), args...).stdout)
	if len(scored) != len(rows) || len(rows) == 0 {
		w.t.Fatalf("got %d lines for %d rows", len(scored), len(rows))
	}
	return scored
}

func decodeLines[T any](t testing.TB, text string) []T {
	t.Helper()
	var values []T
	for line := range strings.Lines(text) {
		values = append(values, decode[T](t, line))
	}
	return values
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %.200s", err, text)
	}
	return value
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func assertContains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

// assertEndsWith checks that the last of the scored logprobs have the bits of the sampled ones.
func assertEndsWith(t testing.TB, scored, sampled []float32) {
	t.Helper()
	scored = scored[len(scored)-len(sampled):]
	sameBits := func(a, b float32) bool { return math.Float32bits(a) == math.Float32bits(b) }
	if len(sampled) == 0 || !slices.EqualFunc(scored, sampled, sameBits) {
		t.Errorf("scored %v, but sampled %v", scored, sampled)
	}
}

func TestBadUsageExitsWithTwo(t *testing.T) {
	w := newWorkspace(t)
	for _, line := range []string{
		"trian", "run --nonsense", "run . max_steps", "run --device tpu", "init a b", "init new --template nonsense",
		"score", "tokenize --model m a b", "generate --model m --prompt p file", "generate --model m --max-tokens -1",
		"score --model m --temperature NaN", "eval --samples 0", "export", "export run --merge --keep-archive", "bench", "bench nonsense", "doctor x",
		"generate --model m --temperature 1e-9", "score --model m --temperature inf", "eval --temperature 1e-9", "eval --pass-total NaN",
		"eval --no-pass1", "eval --pass4-temp -1", "test -n 0", "test -e 1,x", "test -e -1", "run -e many", "stop", "status x",
	} {
		if out := w.exit(2, "", strings.Fields(line)...); out.stdout != "" || !strings.Contains(out.stderr, "--help") {
			t.Errorf("%s: got %+v", line, out)
		}
	}
	assertContains(t, w.succeed("--help").stdout, "init", "generate", "doctor")
}

func TestDoctor(t *testing.T) {
	w := newWorkspace(t)
	w.env = append(w.env, "LOCKSTEP_CUDA_DRIVER="+w.path("absent.so"))
	assertContains(t, w.succeed("doctor").stdout, "threads", "cuda       not available", "Python 3", "checks passed on cpu")
	assertContains(t, w.fail("doctor", "--device", "cuda"), "absent.so")
}

func TestBench(t *testing.T) {
	w := newWorkspace(t)
	step := w.succeed("bench", "step", "--device", "cpu", "--json", "--model", w.Model,
		"--steps", "1", "--groups", "2", "--samples", "3", "--prompt-tokens", "5", "--new-tokens", "4", "--rank", "2")
	assertContains(t, step.stdout, `"groups":2`, `"prompt_tokens":5`, `"rank":2`, `"tokens_sampled":24`)
	kernels := w.succeed("bench", "kernels", "--device", "cpu", "--model", "tiny", "--rows", "2", "--duration", "1ms")
	assertContains(t, kernels.stdout, "Linear")

	// Nothing is learned in one step, and the report must appear beside the failure.
	assertContains(t, w.exit(1, "", "bench", "learn", "--device", "cpu", "--steps", "1", "--json").stdout, `"reward_before"`)
}
