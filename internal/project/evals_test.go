package project

import (
	"errors"
	"strings"
	"testing"
)

const evalsConfig = minimalConfig + `  eval_step: 9
evals:
  - eval_id: 0123456789ab
    step: 2
    pass1: false
    pass8: true
  - {name: hard sums/2, step: 3, pass1_temp: 0, file: hard.jsonl, max_rows: 2}
  - step: 4
`

func TestEvals(t *testing.T) {
	enter(t, map[string]string{"config.yml": evalsConfig, "train.jsonl": numberedRows(4), "hard.jsonl": "\n" + numberedRows(3)})
	p := load(t)
	wantEqual(t, p.Config.Evals, []Eval{
		{Name: "01234567", Step: 2, Passes: []Pass{{8, 0.8}}},
		{Name: "hard_sums_2", Step: 3, Passes: []Pass{{1, 0}}, File: "hard.jsonl", MaxRows: 2},
		{Name: "eval", Step: 4, Passes: []Pass{{1, 0.2}}},
		{Name: "eval_2", Step: 9, Passes: []Pass{{1, 0.2}}},
	})
	wantEqual(t, p.EvalRows(p.Config.Evals[0]), p.Train)
	wantEqual(t, lineNumbers(t, p.EvalRows(p.Config.Evals[1])), []int{2, 3})
	wantEqual(t, countRows(t, p.Rows()), 7)
	wantEqual(t, p.Notices, []string{"settings of the hosted service have no effect here: evals.0.eval_id; " +
		"a hosted eval cannot be fetched, so evals measure the training rows, as none are held out (see data.val_split)"})

	p = load(t, "data.eval_file=hard.jsonl")
	wantEqual(t, p.EvalRows(p.Config.Evals[0]), p.Eval)
	wantEqual(t, countRows(t, p.Rows()), 7)
}

func TestEvalsInOverrides(t *testing.T) {
	enter(t, map[string]string{"config.yml": evalsConfig})
	steps := func(overrides ...string) (steps []int) {
		for _, e := range load(t, overrides...).Config.Evals {
			steps = append(steps, e.Step)
		}
		return steps
	}
	wantEqual(t, steps("evals=[]", "trainer.eval_step=null"), nil)
	wantEqual(t, steps("evals[0].step=7", "evals.1=null", "evals.3.step=5"), []int{7, 4, 5, 9})
}

func TestBadEvalsAreNamed(t *testing.T) {
	enter(t, map[string]string{"config.yml": minimalConfig + `evals:
  - name: a
    setp: 2
  - {name: a, step: 0, pass1: false, file: gone.jsonl}
  - 5
`})
	_, err := Load(".", Options{Overrides: []string{"evals.7.step=1"}})
	wantProblems(t, err,
		"config.yml:9: evals.0.step is required",
		"config.yml:11: evals.1.step is",
		"config.yml:11: evals.1.pass1 is false",
		`config.yml:11: evals.1.name gives "a"`,
		"config.yml:12: evals.2 must hold keys",
		`config.yml:10: unknown key "evals.0.setp": did you mean evals.0.step?`,
		"without gaps",
		"gone.jsonl does not exist")
}

func TestOnlyRLHasPassAtK(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": promptRow, "text.jsonl": `{"text": "a"}`})
	p := load(t, distill("evals.0.step=1", "evals.0.file=train.jsonl", "evals.0.pass4=true")...)
	wantEqual(t, p.Config.Evals, []Eval{{Name: "eval", Step: 1, File: "train.jsonl"}})
	wantEqual(t, countRows(t, p.Rows()), 1)
	wantProblems(t, errors.New(strings.Join(p.Notices, "\n")), "evals.0.pass4")

	p = load(t, "dataset_type=midtrain", "data.train_file=text.jsonl", "trainer.eval_step=1")
	wantEqual(t, p.Config.Evals, []Eval{{Name: "eval", Step: 1}})
}
