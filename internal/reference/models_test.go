//go:build reference

package reference

import (
	"fmt"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

// sampleRows returns rows of each kind. One has more than 512 tokens.
func sampleRows() []object {
	var long strings.Builder
	for n := range 30 {
		fmt.Fprintf(&long, "On day %d the ferry carried %d cars. ", n+1, 17*n%101+100)
	}
	return []object{
		conversation("What is the capital of France?"),
		conversation("Name a colour.", "Green, like the grass in spring.", "And another?", "Blue."),
		{"text": "naïve café, 東京 🙂\n\tdef f(x):  return x**2"},
		{"text": long.String() + long.String()[:400]},
	}
}

// trainNewAdapter runs a few SFT steps from a new adapter with the given model settings.
func (p tools) trainNewAdapter(t *testing.T, model object, learningRate float64) (run string) {
	t.Helper()
	return p.train(t, object{
		"dataset_type": "sft",
		"model":        model,
		"data":         object{"batch_size": 2},
		"trainer":      object{"max_steps": 3, "learning_rate": learningRate},
	}, dialogues())
}

func (p tools) testExport(t *testing.T) {
	adapters := []object{
		{"qlora_rank": 8, "lora_targets": []string{"all", "lm_head"}}, // a tied head
		{"qlora_rank": 3, "qlora_alpha": 5, "lora_targets": []string{"k_proj", "down_proj", "lm_head"}},
		{"qlora_rank": 24, "qlora_alpha": 12},
	}
	var subjects []subject
	for i, family := range fixture.Families() {
		adapters[i]["path"] = fixture.LoadWithTokenizer(t, family).Model
		subjects = append(subjects, p.export(t, adapters[i], 0.01)...)
	}
	want := p.scoreInPython(t, sampleRows(), subjects...)
	for i, family := range fixture.Families() {
		t.Run(family, func(t *testing.T) { p.requireExports(t, subjects[3*i:], want[3*i:]) })
	}
	p.requireMergesAsPEFT(t, subjects)
}

func (p tools) testRealModel(t *testing.T) {
	subjects := p.export(t, object{"path": realModel, "qlora_rank": 8}, 0.001)
	want := p.scoreInPython(t, sampleRows(), subjects...)
	if longest := len(want[0][3].Tokens); longest <= 512 {
		t.Fatalf("the long row has only %d tokens", longest)
	}
	p.requireExports(t, subjects, want)
	p.requireMergesAsPEFT(t, subjects)
}

// export trains an adapter, and returns the base model, the adapted one and the merged one.
func (p tools) export(t *testing.T, model object, learningRate float64) []subject {
	t.Helper()
	run := p.trainNewAdapter(t, model, learningRate)
	adapter, merged := filepath.Join(t.TempDir(), "adapter"), filepath.Join(t.TempDir(), "merged")
	p.lockstep(t, nil, "export", run, "--output", adapter)
	p.lockstep(t, nil, "export", run, "--output", merged, "--merge")
	base := model["path"].(string)
	return []subject{{model: base}, {model: base, adapter: adapter}, {model: merged}}
}

// requireExports compares the three subjects from export with their scores in Python.
func (p tools) requireExports(t *testing.T, subjects []subject, want [][]scored) {
	for i, what := range []string{"base", "with our adapter", "merged"} {
		requireSameLogprobs(t, what, p.score(t, subjects[i], sampleRows()), want[i])
	}
	_, effect := logprobGaps(t, want[0], want[1])
	largest, rounding := logprobGaps(t, want[2], want[1])
	t.Logf("the adapter moves logprobs by %.2g on average; merging, by %.2g and at most %.2g", effect, rounding, largest)
	if effect < 20*logprobTolerance {
		t.Error("the adapter does too little for this comparison to mean anything")
	}
}

// requireMergesAsPEFT takes the subjects of any number of exports. We sum in fp32 and PEFT here in
// float64, so a sum that is all but halfway between two bf16 values may be rounded the other way.
func (p tools) requireMergesAsPEFT(t *testing.T, subjects []subject) {
	var jobs []object
	for export := range slices.Chunk(subjects, 3) {
		jobs = append(jobs, object{"model": export[1].model, "adapter": export[1].adapter, "merged": export[2].model})
	}
	for _, share := range parseLines[float64](t, p.python(t, "merge.py", jobs...)) {
		requireWithin(t, "share of merged weights that differ from PEFT's, in the worst tensor", share, 1e-3)
	}
}

// testSharedCache lets each side download into an empty cache, and the other read it offline.
func (p tools) testSharedCache(t *testing.T) {
	ours := func(t *testing.T) []scored {
		return parseLines[scored](t, p.lockstep(t, sampleRows(), "tokenize", "--model", realModel))
	}
	theirs := func(t *testing.T) []scored {
		job := object{"model": realModel, "rows": sampleRows(), "tokens_only": true}
		return parseLines[[]scored](t, p.python(t, "score.py", job))[0]
	}
	for name, order := range map[string][2]func(*testing.T) []scored{"ours first": {ours, theirs}, "theirs first": {theirs, ours}} {
		t.Run(name, func(t *testing.T) {
			t.Setenv("HF_HUB_CACHE", t.TempDir())
			t.Setenv("HF_HUB_OFFLINE", "0")
			online := order[0](t)
			t.Setenv("HF_HUB_OFFLINE", "1")
			if offline := order[1](t); !reflect.DeepEqual(offline, online) {
				t.Errorf("tokens offline: %v, online: %v", offline, online)
			}
		})
	}
}
