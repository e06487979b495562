package rnowtest

import (
	"context"
	"encoding/json"
	"fmt"

	"lockstep/internal/envs"
	"lockstep/internal/envs/codegrep"
	"lockstep/internal/envs/numbersearch"
	"lockstep/internal/envs/textcraft"
	"lockstep/internal/project"
)

// readFirstTask reads the misc of the first training task that the project's environment makes.
func (w *workspace) readFirstTask(open func(context.Context, envs.Options) (envs.Plugin, error), misc any, settings ...string) {
	p, err := project.Load(w.dir, project.Options{Overrides: settings})
	must(w.t, err)
	plugin, err := open(w.t.Context(), envs.Options{Dir: w.dir, Settings: p.Config.Env.Options})
	must(w.t, err)
	train, _, err := plugin.Tasks(w.t.Context())
	must(w.t, err)
	must(w.t, envs.ReadMisc(train[0], misc))
	must(w.t, plugin.Close())
}

// oneHeldOut saves the interpreters that scoring all of a template's held-out tasks would start.
const oneHeldOut = "env.options.eval_tasks=1"

const claim = `<python>finish("I did it correctly")</python>`

func trainNumberSearch(w *workspace) {
	warmup := w.train(randomModel(w.t), "--config", "warmup.yml")
	w.exit(0, "check", "model.path="+warmup)

	var misc struct{ Target int }
	w.readFirstTask(numbersearch.Open, &misc, oneHeldOut)
	w.trainFirstRow(puppet{right: fmt.Sprintf("<python>guess(%d)</python>", misc.Target), wrong: claim}, 1, "", oneHeldOut)
}

func trainTextcraft(w *workspace) {
	var misc struct {
		Gold []struct {
			Target      []any
			Ingredients json.RawMessage
			Made        int `json:"result_count"`
		} `json:"gold_trajectory"`
	}
	w.readFirstTask(textcraft.Open, &misc, oneHeldOut)
	code := "<python>"
	for _, step := range misc.Gold {
		code += fmt.Sprintf("craft(%s, (%q, %d)); ", step.Ingredients, step.Target[0], step.Made)
	}
	w.trainFirstRow(puppet{right: code + `finish("done")</python>`, wrong: claim}, 1, "", oneHeldOut)
}

func trainCodegrep(w *workspace) {
	var misc struct{ Target json.RawMessage }
	w.readFirstTask(codegrep.Open, &misc)
	const answer = "<file-list>%s</file-list>"
	w.trainFirstRow(puppet{right: fmt.Sprintf(answer, misc.Target), wrong: fmt.Sprintf(answer, `["none.py"]`)}, 1, "")
}
