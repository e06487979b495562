package runlog

import (
	"io"

	jsonv2 "github.com/go-json-experiment/json"

	"lockstep/internal/metrics"
	"lockstep/internal/runs"
)

// Eval is one score over the steps at which it was taken, with its confidence interval.
type Eval struct {
	Steps  []int  `json:"steps"`
	Values Column `json:"values"`
	Low    Column `json:"low"`
	High   Column `json:"high"`
}

type report struct {
	Step      int    `json:"step"`
	Name      string `json:"name"`
	Intervals map[string]struct {
		Value *metrics.Number `json:"value"`
		Low   *metrics.Number `json:"low"`
		High  *metrics.Number `json:"high"`
	} `json:"intervals"`
}

// Evals returns the scores of evals.jsonl as NAME.SCORE, and those of eval.json as held_out.SCORE.
// It needs ReadProgress to have been called.
func (r *Run) Evals() (map[string]Eval, error) {
	evals := map[string]Eval{}
	var result struct {
		Before report `json:"before"`
		After  report `json:"after"`
	}
	hasResult := r.readResult(&result)
	if hasResult {
		result.Before.addTo(evals, "held_out", 0)
	}
	err := withLog(r.Folder, metrics.EvalsFile, func(log *logFile) error {
		for next := range log.forward(0, log.size) {
			var line report
			if decode(next.text, &line) == nil {
				line.addTo(evals, line.Name, line.Step)
			}
		}
		return nil
	})
	if hasResult {
		result.After.addTo(evals, "held_out", r.StepsDone)
	}
	return evals, err
}

func (r report) addTo(evals map[string]Eval, name string, step int) {
	for score, interval := range r.Intervals {
		e := evals[name+"."+score]
		evals[name+"."+score] = Eval{
			Steps:  append(e.Steps, step),
			Values: append(e.Values, float64(orMissing(interval.Value))),
			Low:    append(e.Low, float64(orMissing(interval.Low))),
			High:   append(e.High, float64(orMissing(interval.High))),
		}
	}
}

// Result returns eval.json without its answers, or nil.
func (r *Run) Result() map[string]any {
	type withoutAnswers struct {
		Answers []struct{}     `json:"answers"`
		Rest    map[string]any `json:",embed"` //nolint:staticcheck // an option of the second version of package json
	}
	var result struct {
		Before     withoutAnswers `json:"before"`
		After      withoutAnswers `json:"after"`
		Difference map[string]any `json:"difference"`
	}
	if !r.readResult(&result) {
		return nil
	}
	return map[string]any{"before": result.Before.Rest, "after": result.After.Rest, "difference": result.Difference}
}

func (r *Run) readResult(target any) bool {
	return withLog(r.Folder, runs.EvalFile, func(file *logFile) error {
		return jsonv2.UnmarshalRead(io.NewSectionReader(file.file, 0, file.size), target, lenient)
	}) == nil
}
