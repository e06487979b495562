package main

import (
	"fmt"
	"math"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

type report struct {
	Rows       int                `json:"rows"`
	Loss       float64            `json:"loss"`
	RewardMean float64            `json:"reward_mean"`
	Rewards    map[string]float64 `json:"rewards"`
	PassAtK    map[int]float64    `json:"pass_at_k"`
	Answers    []answer           `json:"answers"`

	Step         int                 `json:"step"`
	Name         string              `json:"name"`
	Model        string              `json:"model"`
	TeacherKL    *float64            `json:"teacher_kl"`
	Temperatures map[int]float64     `json:"temperatures"`
	Intervals    map[string]interval `json:"intervals"`
	Difference   map[string]interval `json:"difference"`
	Base         *report             `json:"base"`
}

type interval struct{ Value, Low, High float64 }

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
		if got := w.eval("--adapter", adapter, "-t", "0", heldOut); !slices.Equal(got.Answers, want.Answers) {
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
	if reward, share := got.Intervals["rewards.regex"], got.Intervals["pass@1"]; math.Abs(reward.High-share.High) > 1e-12 || reward.High > 1 {
		t.Errorf("a reward of 0 or 1 has the interval %v, and pass@1 %v", reward, share)
	}
	assertContains(t, w.succeed("eval", "--pass-total", "0").stdout, "9 rows", "temperature 0.2", "pass@1    1.000  0.701 to 1.000")
	assertContains(t, w.succeed("eval", "--pass-total", "2", "-t", "0").stdout, "greedily", "pass@1    0.000  0.000 to 0.299")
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

func TestEachPassHasItsTemperature(t *testing.T) {
	w := newWorkspace(t)
	for flags, want := range map[string]struct {
		temperatures map[int]float64
		answers      int
	}{
		"":                                       {map[int]float64{1: 0.2}, 1},
		"--pass4 --pass8":                        {map[int]float64{1: 0.2, 4: 0.6, 8: 0.8}, 13},
		"--no-pass1 --pass4 --pass4-temp 2":      {map[int]float64{4: 2}, 4},
		"--pass4 -t 1":                           {map[int]float64{1: 1, 4: 1}, 4},
		"--pass4 -t 1 --pass1-temp 0":            {map[int]float64{1: 0, 4: 1}, 5},
		"--pass4 --no-pass4 --pass1 --samples 3": {map[int]float64{1: 0.2}, 3},
	} {
		got := w.eval(append(strings.Fields(flags), "--max-samples", "2")...)
		if !reflect.DeepEqual(got.Temperatures, want.temperatures) || len(got.PassAtK) != len(want.temperatures) || len(got.Answers) != 2*want.answers {
			t.Errorf("%s: got %v and %d answers", flags, got.Temperatures, len(got.Answers))
		}
	}
}

func TestAnAdapterIsComparedWithItsBaseOnTheSameSeeds(t *testing.T) {
	w := newWorkspace(t)
	w.succeed("run")
	got, base := w.eval("--samples", "4", "--adapter", "tiny"), w.eval("--samples", "4")
	if !slices.Equal(got.Base.Answers, base.Answers) || slices.Equal(got.Answers, base.Answers) || base.Base != nil {
		t.Errorf("got %v against %v, and for the base alone %v", got.Answers, got.Base.Answers, base.Answers)
	}
	change := got.Difference["reward_mean"]
	if change.Value != got.RewardMean-base.RewardMean || !(change.Low < change.Value && change.Value < change.High) {
		t.Errorf("got %+v from %v to %v", change, base.RewardMean, got.RewardMean)
	}
	if alone := w.eval("--samples", "4", "--model", "tiny", "--no-base"); alone.Base != nil || !slices.Equal(alone.Answers, got.Answers) {
		t.Errorf("the run as a model gave %+v", alone)
	}
	assertContains(t, w.succeed("eval", "--adapter", defaultRun).stdout, "Against the base", "95% interval", "pass@1")
}

func TestARunMayHaveItsProjectsName(t *testing.T) {
	t.Parallel()
	w := newWorkspace(t)
	name := filepath.Base(w.dir)
	w.succeed("run", "--name", name, "trainer.max_steps=1")
	w.dir = filepath.Dir(w.dir)
	assertContains(t, w.succeed("eval", name, "--model", name).stdout, "Against the base")
}

func TestDistillIsMeasuredAgainstTheTeacher(t *testing.T) {
	w := newWorkspace(t)
	same := w.eval("dataset_type=distill", "teacher.path="+w.Model)
	other := w.eval("dataset_type=distill", "teacher.path="+fixture.LoadWithTokenizer(t, "qwen3").Model, "teacher.adapter="+w.Adapter, "--samples", "8")
	if *same.TeacherKL != 0 || !(other.Intervals["teacher_kl"].Value > 0) || other.PassAtK != nil {
		t.Errorf("from itself the model is %v, and from another %+v", *same.TeacherKL, other.Intervals)
	}
}

func TestEvalsDuringTrainingChangeNoByte(t *testing.T) {
	w := newWorkspace(t)
	w.write("long.jsonl", promptRow(strings.Repeat("~", 200), lengthReward)+promptRow("five", lengthReward))
	w.succeed("run", "--output", "plain", "trainer.max_steps=4")
	w.write("config.yml", w.read("config.yml")+"evals: [{name: long, step: 2, file: long.jsonl, pass4: true}, {name: own, step: 3}]\n")
	assertContains(t, w.succeed("run", "trainer.max_steps=4").stderr, `evaluation "long", step 2: length `, "pass@4", `evaluation "own", step 3`)
	for _, file := range []string{adapterFile, "/rollouts.jsonl"} {
		if w.read("plain"+file) != w.read(defaultRun+file) {
			t.Errorf("%s differs", file)
		}
	}
	lines := decodeLines[report](t, w.read(defaultRun+"/evals.jsonl"))
	if len(lines) != 3 || lines[0].Step != 2 || lines[1].Name != "own" || lines[1].Rows != 3 || lines[2].Step != 4 {
		t.Fatalf("got %+v", lines)
	}
	if alone := w.eval("--adapter", "tiny", "--pass4", "data.eval_file=long.jsonl"); !reflect.DeepEqual(alone.Intervals, lines[2].Intervals) {
		t.Errorf("eval gave %v, and the run %v", alone.Intervals, lines[2].Intervals)
	}
}
