package rnowtest

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/programtest"
)

// program is the path of the built command.
var program string

func TestMain(m *testing.M) { os.Exit(programtest.Run(m, &program)) }

// workspace is a project's folder, in which commands run.
type workspace struct {
	t   *testing.T
	dir string
	env []string
}

func newWorkspace(t *testing.T) *workspace {
	return &workspace{t: t, dir: t.TempDir(), env: []string{
		"HF_HOME=" + t.TempDir(), "HF_HUB_CACHE=", "HF_TOKEN=", "HF_HUB_OFFLINE=1", "LOCKSTEP_STATE_DIR=" + t.TempDir(),
	}}
}

// exit runs the program, ends the test unless it exits with code, and returns all that it wrote.
func (w *workspace) exit(code int, args ...string) string {
	w.t.Helper()
	cmd := exec.CommandContext(w.t.Context(), program, args...)
	cmd.Dir = w.dir
	cmd.Env = append(os.Environ(), w.env...)
	output, err := cmd.CombinedOutput()
	if cmd.ProcessState.ExitCode() != code {
		w.t.Fatalf("lockstep %s: got %v, want exit status %d\n%s", strings.Join(args, " "), err, code, output)
	}
	return string(output)
}

// step is a line of metrics.jsonl.
type step struct {
	GradNorm float64 `json:"grad_norm"`
}

// episode is a line of rollouts.jsonl.
type episode struct {
	Row      string
	Messages []struct{ Role, Content string }
	Reward   float64
	Errors   []string
}

// train checks the project and then trains it for one step, which must change the adapter. It returns
// the run's folder.
func (w *workspace) train(model string, settings ...string) string {
	w.t.Helper()
	args := slices.Concat([]string{"--model", model, "--device", "cpu", "trainer.max_steps=1"}, settings)
	w.exit(0, append([]string{"check"}, args...)...)
	run := filepath.Join(w.t.TempDir(), "run")
	output := w.exit(0, append([]string{"run", "--output", run}, args...)...)
	if steps := readLines[step](w.t, filepath.Join(run, "metrics.jsonl")); len(steps) != 1 || !(steps[0].GradNorm > 0) {
		w.t.Fatalf("want one step with a gradient, got %+v\n%s", steps, output)
	}
	_, err := os.Stat(filepath.Join(run, "adapter", "adapter_model.safetensors"))
	must(w.t, err)
	return run
}

// trainFirstRow trains the puppet on the first row alone. Its right reply must earn the total given, and
// its wrong one less. Its call, if it makes one, must get a result that contains the text given.
func (w *workspace) trainFirstRow(p puppet, total float64, result string, settings ...string) {
	w.t.Helper()
	settings = append(settings, "data.shuffle=false", "data.batch_size=1", "data.group_size=16")
	run := w.train(p.write(w.t), settings...)
	for _, e := range readLines[episode](w.t, filepath.Join(run, "rollouts.jsonl")) {
		if right := e.Messages[len(e.Messages)-1].Content == p.right; e.Errors != nil || right != (e.Reward == total) {
			w.t.Fatalf("the right reply, and no other, should earn %v: %+v", total, e)
		}
		if p.call != "" {
			e.requireResult(w.t, result)
		}
	}
}

// requireResult checks that the last reply follows a tool's result that contains the text.
func (e episode) requireResult(t *testing.T, text string) {
	t.Helper()
	if before := e.Messages[len(e.Messages)-2]; before.Role != "tool" || !strings.Contains(before.Content, text) {
		t.Fatalf("want a tool result with %q: %+v", text, e)
	}
}

// firstMetadata returns the metadata of the project's first row.
func (w *workspace) firstMetadata() map[string]any {
	type row struct{ Metadata map[string]any }
	return readLines[row](w.t, filepath.Join(w.dir, "train.jsonl"))[0].Metadata
}

func readLines[T any](t *testing.T, path string) (values []T) {
	t.Helper()
	content, err := os.ReadFile(path)
	must(t, err)
	for line := range strings.Lines(string(content)) {
		var value T
		must(t, json.Unmarshal([]byte(line), &value))
		values = append(values, value)
	}
	if len(values) == 0 {
		t.Fatalf("%s is empty", path)
	}
	return values
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
