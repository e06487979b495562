package main

import (
	"cmp"
	"crypto/sha1"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"lockstep/internal/fixture"
)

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
	w.assertAbsent("runs")
}

func TestCheckShowsWhatItCanBesideEveryProblem(t *testing.T) {
	w := newWorkspace(t)
	w.write("rewards.py", "open('ran', 'w').close()\n"+graders)
	w.write("train.jsonl", w.read("train.jsonl")+promptRow("four", `"rewards": ["sise"]`)+"{\n")
	out := w.exit(1, "", "check", "trainer.sed=1")
	assertContains(t, out.stdout, "4 rows", "rank 4")
	assertContains(t, out.stderr, "trainer.seed", "train.jsonl:4", "size", "train.jsonl:5")
	w.assertAbsent("ran")
}

func TestHostedModelsAreExplained(t *testing.T) {
	w := newWorkspace(t)
	for _, command := range []string{"check", "test", "eval"} {
		assertContains(t, w.fail(command, "--model", "gpt-5-nano"), "gpt-5-nano is a hosted model")
	}
}

const lookupTool = `from rnow.core import tool


@tool
def lookup(item: str, count: int = 1) -> str:
    """Returns the price of so many of an item."""
    return item * count
`

// BenchmarkCheck times the whole command on 100,000 word problems, each with a system prompt, a tool and
// metadata. LOCKSTEP_BENCH_MODEL names a model's folder, for a real tokenizer and template.
func BenchmarkCheck(b *testing.B) {
	const rows = 100_000
	w := newWorkspace(b)
	var data strings.Builder
	for i := range rows {
		fmt.Fprintf(&data, `{"messages": [{"role": "system", "content": "Work it out step by step, and end with the answer."}, `+
			`{"role": "user", "content": "A shop sold %d pencils on Monday and %d more on Tuesday. On Wednesday it sold half as many `+
			`as on both days together. Pencils come in boxes of %d. How many boxes did the shop open in those three days?"}], `+
			`"rewards": ["size"], "metadata": {"answer": "%d"}}`+"\n", i, i%977, 2+i%23, 3*i)
	}
	w.write("train.jsonl", data.String())
	w.write("rewards.py", graders)
	w.write("tools.py", lookupTool)
	before := childSeconds(b)
	for b.Loop() {
		out := w.succeed("check", "--model", cmp.Or(os.Getenv("LOCKSTEP_BENCH_MODEL"), w.Model), "rollout.max_turns=2")
		if !strings.Contains(out.stdout, fmt.Sprint(rows, " rows")) || strings.Contains(out.stdout, "estimate") {
			b.Fatalf("got %s", out.stdout)
		}
	}
	b.ReportMetric((childSeconds(b)-before)/float64(b.N), "cpu-s/op")
}

// childSeconds returns the processor time of the programs that have ended, which a busy machine changes less.
func childSeconds(b *testing.B) float64 {
	var usage syscall.Rusage
	check(b, syscall.Getrusage(syscall.RUSAGE_CHILDREN, &usage))
	return float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e9
}

func TestAConversationOfVeryManyTurnsIsMeasuredBeforeItsTargetsAreFound(t *testing.T) {
	w := newWorkspace(t)
	turns := strings.Repeat(`{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"},`, 1500)
	w.write("train.jsonl", `{"messages": [`+strings.TrimSuffix(turns, ",")+"]}\n")
	assertContains(t, w.fail("check", "dataset_type=sft"), "train.jsonl:1", "the conversation has about", "shorten it")
}
