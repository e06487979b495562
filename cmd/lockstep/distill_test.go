package main

import (
	"fmt"
	"math"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

type distillStep struct {
	TeacherKL float64 `json:"teacher_kl"`
}

func TestAStudentApproachesATeacherOnItsOwnBase(t *testing.T) {
	w := newWorkspace(t)
	out := w.succeed("run", "--output", "out", "dataset_type=distill", "teacher.path="+w.Model, "teacher.adapter="+w.Adapter,
		"trainer.max_steps=60", "trainer.learning_rate=0.002", "data.group_size=32", "rollout.max_tokens=2")
	steps := decodeLines[distillStep](t, w.read("out/metrics.jsonl"))
	var early, late float64
	for i := range 5 {
		early, late = early+steps[i].TeacherKL, late+steps[len(steps)-1-i].TeacherKL
	}
	if !(late < early/2) {
		t.Errorf("the divergence went from %v to %v", early/5, late/5)
	}
	if strings.Contains(out.stderr, "the teacher's memory plan") {
		t.Error("the base was loaded twice")
	}
}

func TestAnotherModelTeachesWithinTheSameMemory(t *testing.T) {
	w := newWorkspace(t)
	teacher := fixture.LoadWithTokenizer(t, "llama").Model
	settings := []string{"dataset_type=distill", "teacher.path=" + teacher, "trainer.max_steps=1", "engine.memory=560MiB"}
	w.succeed(append([]string{"run", "--output", "out"}, settings...)...)

	var sequences []sequence
	for _, episode := range decodeLines[struct{ Sequences []sequence }](t, w.read("out/rollouts.jsonl")) {
		sequences = append(sequences, episode.Sequences...)
	}
	var sum, count float64
	for i, scored := range w.score(sequences, "--model", teacher) {
		s := sequences[i]
		teachers := s.sampledOf(scored.Logprobs)
		for token, logp := range s.sampledOf(s.Logprobs[1:]) {
			sum += float64(logp) - float64(teachers[token])
			count++
		}
	}
	if got := decode[distillStep](t, w.read("out/metrics.jsonl")).TeacherKL; !(math.Abs(got-sum/count) < 1e-9) {
		t.Errorf("teacher_kl is %v, but scoring the rollouts gives %v", got, sum/count)
	}

	plans := regexp.MustCompile(`at most ([\d.]+) MiB`).FindAllStringSubmatch(w.succeed(append([]string{"check"}, settings...)...).stdout, -1)
	var total float64
	for _, plan := range plans {
		size, err := strconv.ParseFloat(plan[1], 64)
		check(t, err)
		total += size
	}
	if len(plans) != 2 || total > 560.1 { // each is rounded
		t.Errorf("%d plans take %v MiB", len(plans), total)
	}
	assertContains(t, w.fail("check", settings[0], settings[1], "engine.memory=400MiB"), "beside a teacher")
}

func TestATeacherWithAnotherTokenizerIsRefused(t *testing.T) {
	w := newWorkspace(t)
	teacher := fixture.LoadWithTokenizer(t, "llama").Model
	other, err := os.ReadFile("../../model/tokenizer/testdata/smollm/tokenizer.json")
	check(t, err)
	w.write(filepath.Join(teacher, "tokenizer.json"), string(other))
	assertContains(t, w.fail("check", "dataset_type=distill", "teacher.path="+teacher), "teacher.path has another tokenizer")
}

func TestATeacherThatIsTheStudentIsWarnedOf(t *testing.T) {
	w := newWorkspace(t)
	const warning = "the teacher is the student itself"
	command := []string{"check", "dataset_type=distill", "teacher.path=" + w.Model}
	assertContains(t, w.succeed(command...).stderr, warning)
	command = append(command, "teacher.adapter="+w.Adapter)
	if said := w.succeed(command...).stderr; strings.Contains(said, warning) {
		t.Errorf("a teacher with an adapter of its own got %q", said)
	}
	assertContains(t, w.succeed(append(command, "model.adapter="+w.Adapter)...).stderr, warning)
}

func TestAModelsProblemNamesItsKeyAndWhereThatWasSet(t *testing.T) {
	w := newWorkspace(t)
	empty := t.TempDir()
	assertContains(t, w.fail("check", "model.path="+empty), "command line: model.path cannot be used")
	assertContains(t, w.fail("check", "model.adapter="+empty), "command line: model.adapter cannot be used")
}

func TestMidtrainTrainsEveryTokenOfTextsLongerThanTheContext(t *testing.T) {
	w := newWorkspace(t)
	row := fmt.Sprintf(`{"text": %q}`+"\n", strings.Repeat("All work and no play. ", 20))
	w.write("train.jsonl", row)
	w.succeed("run", "--output", "out", "dataset_type=midtrain", "rollout.max_context_window=50")
	tokens := len(decode[sequence](t, w.exit(0, row, "tokenize", "--model", w.Model).stdout).Tokens)
	steps := decodeLines[struct {
		Loss    float64
		Trained int `json:"tokens_trained"`
	}](t, w.read("out/metrics.jsonl"))
	// Nothing predicts the first token, and the end token is added.
	if tokens < 100 || steps[0].Trained != tokens || !(steps[2].Loss < steps[0].Loss) {
		t.Errorf("a text of %d tokens gave %+v", tokens, steps)
	}
}

func TestCheckEstimatesTokensWhenTheModelCannotBeHad(t *testing.T) {
	w := newWorkspace(t)
	out := w.succeed("check", "model.path=absent/model")
	assertContains(t, out.stdout, "3 rows", "an estimate")
	assertContains(t, out.stderr, "warning: model.path cannot be fetched", "HF_HUB_OFFLINE")
	assertContains(t, w.fail("run", "model.path=absent/model"), "model.path cannot be fetched")
}
