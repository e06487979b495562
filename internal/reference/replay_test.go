//go:build reference

package reference

import (
	"math"
	"os"
	"path/filepath"
	"testing"

	"lockstep/internal/fixture"
)

const replayedSteps = 3

// replayConfig returns the settings that the replayed runs share. The clip is low enough to act.
func replayConfig(kind string, f fixture.Fixture) object {
	return object{
		"dataset_type": kind,
		"model":        object{"path": f.Model, "adapter": f.Adapter},
		"data":         object{"batch_size": 2, "shuffle": false},
		"trainer": object{
			"max_steps": replayedSteps, "learning_rate": 0.003, "weight_decay": 0.1, "grad_clip": 0.1,
			"beta1": 0.9, "beta2": 0.95, "eps": 1e-8,
		},
	}
}

func dialogues() []object {
	return []object{
		conversation("What is 6 times 7?", "It is 42."),
		conversation("Name a colour.", "Green, like the grass in spring.", "And another?", "Blue."),
		conversation("Say hello in French.", "Bonjour !"),
		conversation("Count to five.", "One, two, three, four, five."),
		conversation("Count to three.", "One, two, three.", "Backwards?", "Three, two, one."),
		conversation("Is the sea salty?", "Yes."),
	}
}

func (p tools) testGRPO(t *testing.T) {
	var rows []object
	for _, prompt := range []string{"What is 6 times 7?", "Name a colour.", "Count to five, slowly.", "Hello"} {
		row := conversation(prompt)
		row["rewards"] = []string{"scrambled"}
		rows = append(rows, row)
	}
	algorithms := []object{
		{"loss_fn": "ppo", "aggregation": "token", "kl_penalty_coef": 0.5},
		{"loss_fn": "cispo", "aggregation": "sequence", "kl_penalty_coef": 0.5},
		{"loss_fn": "importance_sampling", "aggregation": "constant", "kl_penalty_coef": 0.5},
	}
	var jobs []object
	for i, family := range fixture.Families() {
		config := replayConfig("rl", fixture.LoadWithTokenizer(t, family))
		config["algorithm"] = algorithms[i]
		config["rollout"] = object{"max_tokens": 24, "temperature": 0.8}
		config["data"].(object)["group_size"] = 4
		jobs = append(jobs, object{"config": config, "run": p.train(t, config, rows)})
	}
	p.requireReplays(t, jobs)
}

func (p tools) testSFT(t *testing.T) {
	var jobs []object
	for _, family := range fixture.Families() {
		config := replayConfig("sft", fixture.LoadWithTokenizer(t, family))
		jobs = append(jobs, object{"config": config, "run": p.train(t, config, dialogues()), "rows": dialogues()})
	}
	p.requireReplays(t, jobs)
}

type stepMetrics struct {
	Loss     float64 `json:"loss"`
	GradNorm float64 `json:"grad_norm"`
}

// replay is a line of replay.py.
type replay struct {
	Steps []stepMetrics
	// Distances in the Euclidean norm, from the adapter that PyTorch ends with.
	ToStart float64 `json:"to_start"`
	ToRun   float64 `json:"to_run"`
}

// requireReplays has PyTorch repeat one run of each family.
func (p tools) requireReplays(t *testing.T, jobs []object) {
	replays := parseLines[replay](t, p.python(t, "replay.py", jobs...))
	for i, family := range fixture.Families() {
		log, err := os.ReadFile(filepath.Join(jobs[i]["run"].(string), "metrics.jsonl"))
		must(t, err)
		got, want := parseLines[stepMetrics](t, log), replays[i].Steps
		if len(got) != replayedSteps || len(want) != replayedSteps {
			t.Fatalf("%s: %d steps were run and %d replayed", family, len(got), len(want))
		}
		var lossGap, normGap float64
		for step := range want {
			lossGap = max(lossGap, math.Abs(got[step].Loss-want[step].Loss))
			normGap = max(normGap, math.Abs(got[step].GradNorm/want[step].GradNorm-1))
		}
		requireWithin(t, family+": largest loss difference", lossGap, 1e-4)
		requireWithin(t, family+": largest relative difference in gradient norm", normGap, 1e-4)
		requireWithin(t, family+": adapter difference, relative to its change", replays[i].ToRun/replays[i].ToStart, 1e-3)
	}
}
