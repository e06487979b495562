package project

import (
	"encoding/json"
	"errors"
	"path/filepath"
	"strings"
	"testing"
)

func FuzzConfig(f *testing.F) {
	f.Add(fullConfig, "evals.1.step=3\nrollout=null", false)
	f.Add(minimalConfig, "model.path=[a/b, c/d]\ndata.columns.prompt=q", false)
	f.Add("a: &a [*a]\nb: \"open\n\tc: {", "", false)
	f.Add(`{"dataset_type": "sft", "project_name": "\ud83d\ude42\/", "data": {"batch_size": 1e1}}`, "trainer.seed=1", true)
	f.Fuzz(func(t *testing.T, text, overrides string, asJSON bool) {
		name := map[bool]string{false: "config.yml", true: "config.json"}[asJSON]
		list := strings.FieldsFunc(overrides, func(r rune) bool { return r == '\n' })
		c, err := readConfig(name, text, list...)
		if err != nil {
			if said := err.Error(); !strings.HasPrefix(said, name) && !strings.HasPrefix(said, "command line") && !errors.Is(err, ErrUsage) {
				t.Errorf("the error names no place: %v", err)
			}
			return
		}
		if c.DatasetType == "" || c.Data.BatchSize < 1 || c.Trainer.NumEpochs+c.Trainer.MaxSteps < 1 || !(c.Trainer.LearningRate > 0) ||
			c.Trainer.KeepCheckpoints == 1 || !filepath.IsLocal(c.Name) || strings.Contains(c.Name, "/") {
			t.Errorf("accepted %+v", c)
		}
		_, err = json.Marshal(c)
		must(t, err)
	})
}
