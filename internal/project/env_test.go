package project

import (
	"encoding/json"
	"strings"
	"testing"
	"time"
)

const envConfig = `env:
  name: game.py:Game
  options: {size: 3, day: 2024-01-31, quoted: "7", deep: {a: [1, b], c: 1e-5}}
data: {batch_size: 4}
model: {path: org/model}
trainer: {max_steps: 1}
`

func TestAnEnvironmentChangesTheDefaults(t *testing.T) {
	p := translated(t, envConfig, "env.options=null", "env.reasoning=no", "evals.0.step=1")
	c := p.Config
	wantEqual(t, c.Env, Env{Name: "game.py:Game", Reasoning: new(false), StepTimeout: 300 * time.Second, Events: true})
	wantEqual(t, []any{c.DatasetType, c.Data.TrainFile, c.Rollout.MaxTokens, len(p.Notices)}, []any{RL, "", 512, 0})
	wantNotices(t, translated(t, envConfig, "rollout.max_turns=3"), "no effect: rollout.max_turns")
}

func TestOptionsKeepTheirTypes(t *testing.T) {
	p := translated(t, envConfig, "env.options.size=1", "env.options.deep.c=null", "env.options.on=true",
		"env.options.list=[a, 2]", "env.options.text=a: b #c", "env.options.word=none")
	wantEqual(t, string(p.Config.Env.Options),
		`{"day":"2024-01-31","deep":{"a":[1,"b"]},"list":["a",2],"on":true,"quoted":"7","size":1,"text":"a: b #c","word":"none"}`)
	_, err := readNoticed(envConfig, "env.options.size=.inf")
	wantProblems(t, err, "command line: env.options.size must be text, a finite number")
}

func TestEnvKeysNeedAName(t *testing.T) {
	_, err := readNoticed(minimalConfig, "env.max_steps=3")
	wantProblems(t, err, "env.name is required")
}

// A run that was stored before these settings existed must find no change when it resumes.
func TestUnusedSettingsAreNotStored(t *testing.T) {
	text, err := json.Marshal(translated(t, minimalConfig, "trainer.minibatches=1", "evals.0.step=1").Config)
	must(t, err)
	for _, name := range strings.Fields("env watchdog platoon drop_last same_order dro_beta cispo_floor minibatches skip_empty max_staleness max_open_groups") {
		if strings.Contains(string(text), `"`+name+`"`) {
			t.Errorf("%s is in %s", name, text)
		}
	}
}
