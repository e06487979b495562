//go:build rnow

package python_test

import (
	"strings"
	"testing"

	"lockstep/internal/harness"
	"lockstep/internal/project"
	"lockstep/model/chat"
)

const config = `{dataset_type: rl, model: {path: some/model}, data: {batch_size: 1}, trainer: {num_epochs: 1}}`

// compareTotals scores the generated rows as training does, and wants rnow's totals to the bit.
func compareTotals(t *testing.T, c cases, want []float64) {
	dir := writeFiles(t, map[string]string{
		"config.yml": config, "rewards.py": c.Scorers, "train.jsonl": strings.Join(c.Rows, "\n"),
	})
	p, err := project.Load(dir, project.Options{})
	if err != nil {
		t.Fatal(err)
	}
	h, err := harness.Open(t.Context(), p, harness.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer h.Close()
	if p.Train.Len() != len(want) {
		t.Fatalf("%d rows for %d totals", p.Train.Len(), len(want))
	}
	for i := range want {
		row, err := p.Train.Row(i)
		if err != nil {
			t.Fatal(err)
		}
		episode := h.Start(row)
		got := episode.Score(t.Context(), []chat.Message{{Role: "assistant", Content: "a"}})
		episode.Close()
		if got.Total != want[i] {
			t.Errorf("%s\ngot %+v, want %v", c.Rows[i], got, want[i])
		}
	}
}
