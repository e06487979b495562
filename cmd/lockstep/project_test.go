package main

import (
	"crypto/sha1"
	"fmt"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/templates"
)

func TestEveryTemplateTrains(t *testing.T) {
	w := newWorkspace(t)
	for _, name := range templates.Names() {
		assertContains(t, w.succeed("init", name, "--template", name).stdout, filepath.Join(name, "config.yml"))
		w.succeed("run", name, "--model", w.Model, "--device", "cpu", "--output", name+"-run", "trainer.max_steps=1", "rollout.max_tokens=2")
		assertContains(t, w.read(name+"-run/run.json"), `"steps_done": 1`)
	}
}

func TestInitOverwritesNothing(t *testing.T) {
	w := newWorkspace(t)
	before := w.read("config.yml")
	assertContains(t, w.fail("init", "--template", "sft"), "config.yml")
	if w.read("config.yml") != before {
		t.Error("config.yml changed")
	}
}

func TestCheckCountsTokensAndFetchesNoWeights(t *testing.T) {
	w := newWorkspace(t)
	hub := httptest.NewServer(http.HandlerFunc(func(response http.ResponseWriter, r *http.Request) {
		name := path.Base(r.URL.Path)
		if strings.HasSuffix(name, ".safetensors") && r.Method == http.MethodGet {
			t.Errorf("%s was fetched", name)
		}
		response.Header().Set("X-Repo-Commit", strings.Repeat("a", 40))
		file := filepath.Join(w.Model, name)
		if content, err := os.ReadFile(file); err == nil {
			response.Header().Set("Etag", fmt.Sprintf(`"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		} else {
			response.Header().Set("X-Error-Code", "EntryNotFound")
		}
		http.ServeFile(response, r, file)
	}))
	defer hub.Close()
	w.env = append(w.env, "HF_ENDPOINT="+hub.URL, "HF_HUB_OFFLINE=0")

	total, longest := 0, 0
	for _, row := range w.tokenize(w.read("train.jsonl")) {
		total += len(row.Tokens)
		longest = max(longest, len(row.Tokens))
	}
	assertContains(t, w.succeed("check", "model.path=owner/tiny").stdout,
		fmt.Sprintf("3 rows, %d prompt tokens, longest %d", total, longest), "memory plan", fmt.Sprintf("context %d, 8 sequences", longest+8))
}

func TestCheckAndRunRefuseTheSameJobs(t *testing.T) {
	w := newWorkspace(t)
	w.write("long.jsonl", promptRow("one", lengthReward)+"\n"+promptRow(strings.Repeat("~", 100), lengthReward))
	w.write("unknown.jsonl", promptRow("one", lengthReward)+promptRow("two", `"rewards": ["lengthy"]`))
	damaged := fixture.LoadWithTokenizer(t, "qwen3").Model
	check(t, os.Truncate(filepath.Join(damaged, "model.safetensors"), 1000))
	mismatched := fixture.LoadWithTokenizer(t, "qwen3").Model
	tokenizer := filepath.Join(mismatched, "tokenizer.json")
	vocabulary := decode[struct{ Model map[string]any }](t, w.read(tokenizer)).Model
	vocabulary["vocab"].(map[string]any)["~"] = 2000
	fixture.EditJSON(t, tokenizer, map[string]any{"model": vocabulary})
	silent := fixture.LoadWithTokenizer(t, "qwen3").Model
	w.write(filepath.Join(silent, "chat_template.jinja"), "{{ '' }}")
	for settings, want := range map[string][]string{
		"data.train_file=long.jsonl model.path=" + mismatched:      {"long.jsonl:3", "outside the model's vocabulary"},
		"model.path=" + silent:                                     {"train.jsonl:1", "empty prompt"},
		"rollout.temperature=1e-9":                                 {"rollout.temperature"},
		"trainer.eps=1e-40":                                        {"trainer.eps"},
		"data.train_file=long.jsonl rollout.max_context_window=64": {"long.jsonl:3", "rollout.max_context_window"},
		"data.eval_file=long.jsonl rollout.max_context_window=64":  {"long.jsonl:3"},
		"data.train_file=unknown.jsonl":                            {"unknown.jsonl:2", "lengthy"},
		"engine.memory=1MiB":                                       {"needs at least", "MiB"},
		"trainer.max_step=1":                                       {"trainer.max_steps"},
		"model.adapter=" + fixture.Load(t, "llama").Adapter:        {"model.layers.1"},
		"model.path=" + damaged:                                    {"model.safetensors"},
	} {
		for _, command := range []string{"check", "run"} {
			assertContains(t, w.fail(append([]string{command}, strings.Fields(settings)...)...), want...)
		}
	}
	if _, err := os.Stat(w.path("runs")); err == nil {
		t.Error("a refused run left a folder")
	}
}

type report struct {
	Rows       int                `json:"rows"`
	Loss       float64            `json:"loss"`
	RewardMean float64            `json:"reward_mean"`
	Rewards    map[string]float64 `json:"rewards"`
	PassAtK    map[int]float64    `json:"pass_at_k"`
	Answers    []answer           `json:"answers"`
}

type answer struct {
	Completion string  `json:"completion"`
	Reward     float64 `json:"reward"`
}

type comparison struct {
	Before report `json:"before"`
	After  report `json:"after"`
}

func (w *workspace) eval(args ...string) report {
	w.t.Helper()
	return decode[report](w.t, w.succeed(append([]string{"eval", "--json"}, args...)...).stdout)
}

func TestHeldOutRowsAreAnsweredGreedilyBeforeAndAfter(t *testing.T) {
	w := newWorkspace(t)
	const heldOut = "data.eval_file=eval.jsonl"
	w.write("eval.jsonl", promptRow("four", lengthReward)+promptRow("five", lengthReward))
	table := w.succeed("run", heldOut).stdout
	stored := decode[comparison](t, w.read(defaultRun+"/eval.json"))
	assertContains(t, table, fmt.Sprintf("length %8.3f %8.3f", stored.Before.Rewards["length"], stored.After.Rewards["length"]), "\nfour\n")
	if slices.Equal(stored.Before.Answers, stored.After.Answers) {
		t.Error("training changed no answer")
	}
	for adapter, want := range map[string]report{"": stored.Before, defaultRun + "/adapter": stored.After} {
		if got := w.eval("--adapter", adapter, heldOut); !slices.Equal(got.Answers, want.Answers) {
			t.Errorf("adapter %q: eval gave %v, and the run %v", adapter, got.Answers, want.Answers)
		}
		for i, row := range w.generate(w.read("eval.jsonl"), "--adapter", adapter, "--temperature", "0", "--max-tokens", "8") {
			if row.Text != want.Answers[i].Completion {
				t.Errorf("adapter %q: generate gave %q, and the run %q", adapter, row.Text, want.Answers[i].Completion)
			}
		}
	}
}

func TestEvalEstimatesPassAtK(t *testing.T) {
	w := newWorkspace(t)
	w.write("train.jsonl", strings.Repeat(promptRow("one", `"rewards": ["regex"], "metadata": {"pattern": "e"}`), 9))
	got := w.eval("--samples", "3", "--rows", "8")
	var anyPassed float64
	for group := range slices.Chunk(got.Answers, 3) {
		anyPassed += max(group[0].Reward, group[1].Reward, group[2].Reward) / 8
	}
	pass := got.PassAtK
	if len(got.Answers) != 24 || math.Abs(pass[1]-got.RewardMean) > 1e-12 || pass[3] != anyPassed || !(pass[1] < pass[2] && pass[2] < pass[3]) {
		t.Errorf("got %v for a mean of %v, with a pass in %v of the groups", pass, got.RewardMean, anyPassed)
	}
	assertContains(t, w.succeed("eval", "--pass-total", "0").stdout, "9 rows", "greedily", "pass@1       1.000")
}

func TestSFTLowersTheHeldOutLoss(t *testing.T) {
	w := newWorkspace(t)
	var rows strings.Builder
	for i := range 8 {
		fmt.Fprintf(&rows, `{"messages": [{"role": "user", "content": "%d"}, {"role": "assistant", "content": "the same"}]}`+"\n", i)
	}
	w.write("train.jsonl", rows.String())
	settings := []string{"dataset_type=sft", "data.val_split=0.25", "trainer.max_steps=10"}
	out := w.succeed(append([]string{"run"}, settings...)...)
	assertContains(t, out.stdout, "2 rows", "loss")
	assertContains(t, out.stderr, "step 10/10  loss ")
	stored := decode[comparison](t, w.read(defaultRun+"/eval.json"))
	if steps := w.steps(); !(stored.After.Loss < stored.Before.Loss-1) || len(steps) != 10 || steps[0].RewardMean != nil {
		t.Errorf("got %+v after the steps %+v", stored, steps)
	}
	if got := w.eval(append(settings, "--adapter", defaultRun+"/adapter")...); got.Loss != stored.After.Loss {
		t.Errorf("eval gave a loss of %v, and the run %v", got.Loss, stored.After.Loss)
	}
}

func TestExport(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run")
	w.succeed("export", defaultRun, "--output", "out/adapter")
	if w.read("out"+adapterFile) != w.read(defaultRun+adapterFile) {
		t.Error("the exported adapter differs from the run's")
	}
	assertContains(t, w.fail("export", defaultRun, "--output", "out/adapter"), "already holds files")

	w.succeed("export", defaultRun, "--output", "merged", "--merge")
	rows := []sequence{{Tokens: w.Short.Tokens}}
	adapted := w.score(rows, "--adapter", "out/adapter")[0].Logprobs
	distance := func(logprobs []float32) (sum float64) {
		for i, logp := range logprobs {
			sum += math.Abs(float64(logp - adapted[i]))
		}
		return sum
	}
	merged, base := distance(w.score(rows, "--model", "merged")[0].Logprobs), distance(w.score(rows)[0].Logprobs)
	if !(merged < base/10) {
		t.Errorf("the merged model is %v from the adapted one, and the base %v", merged, base)
	}
	w.succeed("generate", "--model", "merged", "--prompt", "Hi", "--max-tokens", "1")

	check(t, os.Rename(w.Model, w.path("moved")))
	assertContains(t, w.fail("export", defaultRun, "--output", "again", "--merge"), "--model")
	w.succeed("export", defaultRun, "--output", "again", "--merge", "--model", "moved")

	assertContains(t, w.fail("export", ".", "--output", "none"), "no run.json")
	fixture.EditJSON(t, w.path(defaultRun+"/run.json"), map[string]any{"version": 2, "model": []int{1}})
	assertContains(t, w.fail("export", defaultRun, "--output", "none"), "version 2")
}
