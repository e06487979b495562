package endurance

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

// output is the run folder, in the project.
const output = "out"

// A scenario is a project of one dataset type. Each has five rows in batches of two, so that epochs
// end in a short batch, and saves and evaluates out of step with them.
type scenario struct {
	kind     string
	row      string // takes the row's number
	settings []string
}

func rl() scenario {
	return scenario{"rl", `{"messages": [{"role": "user", "content": "%d"}], "rewards": ["checksum"]}`, []string{
		"data.group_size=3", "rollout.max_tokens=6", "rollout.max_turns=3", "algorithm.kl_penalty_coef=0.05",
		"trainer.updates_per_batch=2", "trainer.save_step=2",
	}}
}

// smallRL has few enough tokens for the emulator.
func smallRL() scenario {
	s := rl()
	s.settings = []string{"data.group_size=2", "rollout.max_tokens=3", "rollout.max_turns=2", "trainer.save_step=1"}
	return s
}

func sft() scenario {
	return scenario{"sft", `{"messages": [{"role": "user", "content": "%d"}, {"role": "assistant", "content": "It is %[1]d."}]}`,
		[]string{"trainer.save_step=1"}}
}

func distill() scenario {
	return scenario{"distill", `{"messages": [{"role": "user", "content": "%d"}]}`, []string{
		"data.group_size=2", "rollout.max_tokens=3", "teacher.path=model", "teacher.adapter=adapter", "trainer.save_step=1",
	}}
}

// midtrain's texts are longer than its context, and it keeps every checkpoint.
func midtrain() scenario {
	return scenario{"midtrain", `{"text": "Row %d is one of five."}`,
		[]string{"rollout.max_context_window=12", "trainer.save_step=2", "trainer.keep_checkpoints=0"}}
}

const config = `dataset_type: %s
data: {batch_size: 2, eval_file: eval.jsonl}
model: {path: model, qlora_rank: 4}
trainer:
  learning_rate: 0.01
  schedule: cosine
  warmup_steps: 2
  weight_decay: 0.01
  keep_checkpoints: 2
evals: [{name: periodic, step: 3}]
engine: {device: cpu, threads: 1}
`

// project is a project folder, with a tiny model in it.
type project struct {
	t        testing.TB
	dir      string
	env      []string
	steps    int
	settings []string
}

func newProject(t testing.TB, s scenario) *project {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	check(t, err)
	p := &project{t: t, dir: dir, steps: 8, settings: s.settings}
	p.env = []string{"HF_HOME=" + t.TempDir(), "HF_HUB_OFFLINE=1", "LOCKSTEP_STATE_DIR=" + t.TempDir()}
	tiny := fixture.LoadWithTokenizer(t, "qwen3")
	check(t, os.Rename(tiny.Model, p.path("model")))
	check(t, os.Rename(tiny.Adapter, p.path("adapter")))
	p.write("config.yml", fmt.Sprintf(config, s.kind))
	p.write("train.jsonl", s.rows(1, 5))
	p.write("eval.jsonl", s.rows(6, 6))
	if s.kind == "rl" {
		check(t, os.CopyFS(dir, os.DirFS("testdata")))
		p.makeAgent()
	}
	return p
}

func (s scenario) rows(first, last int) string {
	var text strings.Builder
	for number := first; number <= last; number++ {
		fmt.Fprintf(&text, s.row+"\n", number)
	}
	return text.String()
}

func (p *project) path(names ...string) string {
	return filepath.Join(p.dir, filepath.Join(names...))
}

func (p *project) write(name, content string) {
	p.t.Helper()
	check(p.t, os.WriteFile(p.path(name), []byte(content), 0o666))
}

// read returns "" for a file that does not exist.
func (p *project) read(names ...string) string {
	p.t.Helper()
	content, err := os.ReadFile(p.path(names...))
	if !errors.Is(err, fs.ErrNotExist) {
		check(p.t, err)
	}
	return string(content)
}

func (p *project) has(names ...string) bool {
	_, err := os.Stat(p.path(names...))
	return err == nil
}

// entries lists the files and folders below a folder, relative to it. A run may be changing them.
func (p *project) entries(folder string) []string {
	var names []string
	check(p.t, fs.WalkDir(os.DirFS(p.path(folder)), ".", func(name string, _ fs.DirEntry, err error) error {
		if errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if name != "." {
			names = append(names, name)
		}
		return err
	}))
	return names
}

func (p *project) stepsLogged() int {
	return strings.Count(p.read(output, metricsFile), "\n")
}

func (p *project) hasCheckpoint(step int) bool {
	return p.has(output, checkpointsDir, fmt.Sprint("step-", step))
}
