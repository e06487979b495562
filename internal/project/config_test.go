package project

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"lockstep/internal/fixture"
)

const (
	minimalConfig = `dataset_type: rl
data:
  batch_size: 1
model:
  path: org/model
trainer:
  num_epochs: 1
`
	goodRow = `{"messages": [{"role": "user", "content": "héllo 🙂"}], "rewards": ["r"]}` + "\n"
)

// enter makes a minimal project, with files laid over it, the working directory.
func enter(t testing.TB, files map[string]string) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "demo")
	must(t, os.Mkdir(dir, 0o777))
	t.Chdir(dir)
	for _, layer := range []map[string]string{{"config.yml": minimalConfig, "train.jsonl": goodRow}, files} {
		for name, content := range layer {
			must(t, os.MkdirAll(filepath.Dir(name), 0o777))
			must(t, os.WriteFile(name, []byte(content), 0o666))
		}
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func load(t testing.TB, overrides ...string) *Project {
	t.Helper()
	p, err := Load(".", Options{Overrides: overrides})
	must(t, err)
	return p
}

// wantProblems checks that the error has exactly one line containing each text, in order.
func wantProblems(t *testing.T, err error, want ...string) {
	t.Helper()
	lines := strings.Split(fmt.Sprint(err), "\n")
	if len(lines) != len(want) {
		t.Fatalf("want %d problems %q, got:\n%v", len(want), want, err)
	}
	for i, line := range lines {
		if !strings.Contains(line, want[i]) {
			t.Errorf("got %q, want it to contain %q", line, want[i])
		}
	}
}

func wantEqual[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestDefaults(t *testing.T) {
	enter(t, nil)
	p := load(t)
	wantEqual(t, p.Notices, nil)
	wantEqual(t, p.Config, Config{
		Name:        "demo",
		DatasetType: RL,
		Models:      []string{"org/model"},
		Sandbox:     Sandbox{Backend: "auto"},
		Data:        Data{TrainFile: "train.jsonl", BatchSize: 1, GroupSize: 4, Shuffle: true},
		Model:       Model{Path: "org/model", Rank: 32, Alpha: 64},
		Algorithm:   Algorithm{"ppo", "grpo", 0.95, "group", "token", 0.01, 0.2, 0.2, 5, 0, 0, false},
		Rollout: Rollout{
			MaxContextWindow: 32768, Temperature: 1, TopP: 1, RewardTimeout: time.Minute,
			MaxTurns: 1, Termination: "last_tool", ToolTimeout: time.Minute,
		},
		Trainer: Trainer{1, 0, 0, 1e-4, "constant", 0, 1, 0.9, 0.95, 1e-8, 0, 1, 0, 10 * time.Minute, 0, 0, false, 0},
		Engine:  Engine{Device: "auto", RetryFor: 2 * time.Minute, ReuseForward: true, CheckEvery: 10},
	})
}

const fullConfig = `project_name: "my/run 🙂"
dataset_type: rl
x-size: &size 2
x-adam: &adam {beta1: 0.8, beta2: 0.5, eps: 1e-6}
data: {train_file: rows/a.jsonl, eval_file: train.jsonl, batch_size: *size, group_size: "6", shuffle: no, columns: {messages: messages}}
model:
  path: rows
  adapter: start
  name: My model
  quantize: nf4
  qlora_rank: 8.0
  qlora_alpha: 4
  lora_targets: [q_proj, v_proj]
algorithm:
  loss_fn: cispo
  adv_estimator: gae
  gae_lambda: 0.5
  scale_rewards: none
  aggregation: sequence
  kl_penalty_coef: 0
  clip_low: 0.1
  clip_high: 0.28
  cispo_cap: 3
  mask_truncated: True
rollout:
  max_turns: 3
  termination_policy: max_turns
  tool_timeout: 2
  rollout_timeout: 60
  max_tool_response: 7
  max_tool_response_chars: 9
  max_tokens: 010
  max_context_window: 16_000
  temperature: .7
  top_p: 0.9
  top_k: 20
  reasoning_mode: high
  include_thinking: true
  reward_timeout: 0.5
  mcp_url: localhost:1
sandbox: {backend: none, memory: 1GiB, max_open: 5}
trainer:
  <<: *adam
  beta2: 0.99
  num_epochs: 3
  max_steps: 1e3
  seed: 18446744073709551615
  learning_rate: 1e-5
  schedule: cosine
  warmup_steps: 5
  updates_per_batch: 2
  weight_decay: "1e-2"
  grad_clip: 0
  save_step: 8
  save_interval: 0
  keep_checkpoints: 5
engine: {device: cpu, memory: 3.5GiB, threads: 3, reuse_forward: false, check_every: 4}
evals:
  - {name: sums, step: *size, pass4: true, pass4_temp: 1, file: train.jsonl, max_rows: 6}
`

func TestEveryKeyInEveryEncoding(t *testing.T) {
	want := Config{
		Name:        "my-run 🙂",
		DatasetType: RL,
		Data:        Data{"rows/a.jsonl", "train.jsonl", 0, 2, 6, false, false, false, map[string]string{"messages": "messages"}, nil},
		Model:       Model{"rows", "start", 8, 4, []string{"q_proj", "v_proj"}, "My model", "nf4"},
		Algorithm:   Algorithm{"cispo", "gae", 0.5, "none", "sequence", 0, 0.1, 0.28, 3, 0, 0, true},
		Rollout: Rollout{
			10, 16000, 0.7, 0.9, 20, new(true), "high", true, time.Second / 2,
			3, "max_turns", 2 * time.Second, time.Minute, 7, 9, URLs{"localhost:1"}, 0,
		},
		Models:  []string{"rows"},
		Sandbox: Sandbox{"none", 1 << 30, 5},
		Evals:   []Eval{{"sums", 2, []Pass{{1, 0.2}, {4, 1}}, "train.jsonl", 6, 0, 0, 0, 0}},
		Trainer: Trainer{3, 1000, 1<<64 - 1, 1e-5, "cosine", 5, 2, 0.8, 0.99, 1e-6, 0.01, 0, 8, 0, 5, 0, false, 0},
		Engine:  Engine{Device: "cpu", Memory: 7 << 29, Threads: 3, RetryFor: 2 * time.Minute, CheckEvery: 4},
	}
	for name, saved := range fixture.SavedForms(t, fullConfig) {
		t.Run(name, func(t *testing.T) {
			enter(t, map[string]string{"config.yml": saved, "rows/a.jsonl": goodRow + goodRow})
			wantEqual(t, load(t).Config, want)
		})
	}
	encoded, err := json.Marshal(want)
	must(t, err)
	var decoded Config
	must(t, json.Unmarshal(encoded, &decoded))
	want.Models = nil // a run has one model
	wantEqual(t, decoded, want)
}

func TestJSONFallbackAndChosenFile(t *testing.T) {
	enter(t, map[string]string{"config.json": "{\n\t\"dataset_type\":\"rl\", \"project_name\": \"\\ud83d\\ude42\",\n" +
		"\t\"data\": {\"batch_size\": 1}, \"model\": {\"path\": \"a\\/b\"}, \"trainer\": {\"max_steps\": 7}\n}"})
	wantEqual(t, load(t).Config.Model.Path, "org/model")
	chosen, err := Load("../demo", Options{ConfigFile: "config.json"})
	must(t, err)
	wantEqual(t, chosen.Config.Data.TrainFile, "../demo/train.jsonl")
	must(t, os.Remove("config.yml"))
	for _, c := range []Config{chosen.Config, load(t).Config} {
		wantEqual(t, []any{c.Name, c.Model.Path, c.Trainer.MaxSteps}, []any{"🙂", "a/b", 7})
	}
	_, err = Load("elsewhere", Options{})
	wantProblems(t, err, "elsewhere/config.yml does not exist")
	_, err = Load("config.json", Options{})
	wantProblems(t, err, "config.json is a file")
	_, err = Load(".", Options{ConfigFile: "absent.yml"})
	wantProblems(t, err, "--config absent.yml does not exist")
}

func TestModelFolderIsRelativeToTheProject(t *testing.T) {
	enter(t, map[string]string{"org/model/config.json": "{}"})
	t.Chdir("..")
	for path, want := range map[string]string{"org/model": "demo/org/model", "org/hub": "org/hub", "./gone": "demo/gone"} {
		p, err := Load("demo", Options{Overrides: []string{"model.path=" + path}})
		must(t, err)
		wantEqual(t, p.Config.Model.Path, want)
	}
}

func TestOverrides(t *testing.T) {
	enter(t, nil)
	c := load(t, "trainer.learning_rate=1", "trainer.learning_rate=1e-5", "trainer.num_epochs=None", "trainer.max_steps=3",
		"algorithm.scale_rewards=none", "rollout.reasoning_mode=none", "model.lora_targets=q_proj,o_proj",
		"data.shuffle=FALSE", "project_name=a=b", "engine.memory=2GB", "rollout.top_k=off").Config
	wantEqual(t,
		[]any{c.Trainer.LearningRate, c.Trainer.NumEpochs, c.Algorithm.ScaleRewards, *c.Rollout.Thinking},
		[]any{1e-5, 0, "none", false})
	wantEqual(t,
		[]any{c.Model.Targets, c.Data.Shuffle, c.Name, c.Engine.Memory},
		[]any{[]string{"q_proj", "o_proj"}, false, "a=b", int64(2e9)})
	wantEqual(t, load(t, "model.lora_targets=all,lm_head").Config.Model.Targets,
		[]string{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj", "lm_head"})
	if _, err := Load(".", Options{Overrides: []string{"trainer.max_steps"}}); !errors.Is(err, ErrUsage) {
		t.Errorf("an override without = gave %v", err)
	}
}

func TestBadValuesAndUnbuiltFeaturesAreNamed(t *testing.T) {
	enter(t, nil)
	for override, want := range map[string]string{
		"model.quantize=int8":               "none, nf4",
		"algorithm.adv_estimator=reinforse": "did you mean reinforce?",
		"algorithm.gae_lambda=1.5":          "from 0 to 1",
		"rollout.max_turns=0":               "at least 1",
		"rollout.tool_timeout=none":         "number of seconds",
		"rollout.rollout_timeout=1e-12":     "number of seconds",
		"rollout.mcp_url=ftp://localhost":   "addresses like",
		"sandbox.backend=chroot":            "one of auto, docker",
		"sandbox.memory=none":               "with its unit",
		"model.path=[]":                     "is required",
		"model.path=a/b,a/b":                "twice",
		"evals=x":                           "is a list",
		"evals.0=x":                         "must hold keys",
		"data.val_split=0.5":                "needs two rows",
		"algorithm.loss_fn=dpo":             "one of ppo, importance_sampling, cispo",
		"algorithm.loss_fn=none":            "one of ppo",
		"data.group_size=65537":             "at most 65536",
		"data.batch_size=1.5":               "whole number",
		"data.batch_size=null":              "is required",
		"data.val_split=1":                  "not including 1",
		"data.shuffle=maybe":                "true or false",
		"trainer.learning_rate=nan":         "number above 0",
		"trainer.learning_rate=0,001":       "number above 0",
		"trainer.learning_rate=none":        "number above 0",
		"rollout.temperature=1e-9":          "from 1e-6",
		"rollout.top_p=1e-50":               "too small",
		"trainer.eps=1e-40":                 "too small",
		"trainer.learning_rate=1e39":        "too large",
		"trainer.beta2=0.99999999999":       "not including 1",
		"model.qlora_alpha=1e40":            "too large",
		"trainer.num_epochs=":               "or trainer.max_steps is required",
		"trainer.max_steps=1e30":            "at most",
		"trainer.save_step=-2":              "at least -1",
		"trainer.keep_checkpoints=1":        "use 2 or more",
		"trainer.save_interval=none":        "or 0 for never",
		"data.columns=question":             "is a section",
		"trainer.seed=-1":                   "whole number",
		"engine.memory=8":                   "with its unit",
		"model.lora_targets=q_proj,head":    `has "head"`,
		"rollout=3":                         "is a section",
	} {
		key, _, _ := strings.Cut(override, "=")
		_, err := Load(".", Options{Overrides: []string{override}})
		wantProblems(t, err, want)
		wantProblems(t, err, "command line: "+key)
	}
}

func TestAllProblemsInOnePass(t *testing.T) {
	enter(t, map[string]string{
		"config.yml":  minimalConfig + "  num_epochs: 2\n  learning_rat: 1\n  group_size: 2\n  lr: 1\n  beta1: 2\nrolout:\n  top_k: 1\n",
		"train.jsonl": "{oops}\n",
	})
	_, err := Load(".", Options{})
	wantProblems(t, err,
		`config.yml:8: "trainer.num_epochs" is already set at config.yml:7`,
		"config.yml:12: trainer.beta1",
		`config.yml:9: unknown key "trainer.learning_rat": did you mean trainer.learning_rate?`,
		`config.yml:10: unknown key "trainer.group_size": did you mean data.group_size?`,
		"did you mean trainer.learning_rate?",
		`config.yml:13: unknown key "rolout": did you mean rollout?`,
		"train.jsonl:1: not valid JSON")
}
