package project

import (
	"strings"
	"testing"
	"time"
)

const minimalOwn = "env: {name: number-search}\nmodel: {path: org/model}\ndata: {batch_size: 2}\ntrainer: {max_steps: 1}\n"

func TestWandBIsOffUnlessConfigured(t *testing.T) {
	for _, text := range []string{minimalOwn, minimalOwn + "wandb:\n", minimalTinker, minimalTinker + "stats: {trial_name: a}\n"} {
		wantEqual(t, translated(t, text).Config.WandB, WandB{})
	}
}

func TestWandBSettingsOfEachDialect(t *testing.T) {
	const areal = " stats_logger.wandb."
	for _, c := range []struct {
		text, overrides string
		want            WandB
	}{
		{minimalOwn, "wandb.project=p wandb.tags=a,b", WandB{Mode: "online", Project: "p", Tags: []string{"a", "b"}}},
		{
			minimalOwn + "wandb: {mode: offline, entity: e, name: n, group: g, tags: ['a, b'], notes: so, base_url: 'localhost:9/', api_key: k}", "",
			WandB{Mode: "offline", Entity: "e", Name: "n", Group: "g", Tags: []string{"a, b"}, Notes: "so", BaseURL: "http://localhost:9", APIKey: "k"},
		},
		{minimalTinker, "stats.wandb.resume_run_id=x1", WandB{Mode: "online", Project: "platoon_tinker", Name: "run", Group: "platoon_tinker_run", RunID: "x1"}},
		{minimalTinker, "stats.wandb.enabled=false stats.wandb.name=n", WandB{Mode: "disabled", Project: "platoon_tinker", Name: "n", Group: "platoon_tinker_run"}},
		{fullAReaL, "trial_name=t", WandB{Mode: "disabled", Project: "exp", Name: "t", Group: "exp_t"}},
		{
			fullAReaL, "trial_name=t" + areal + "mode=online" + areal + "wandb_base_url=localhost:9" + areal + "wandb_api_key=k",
			WandB{Mode: "online", Project: "exp", Name: "t", Group: "exp_t", BaseURL: "http://localhost:9", APIKey: "k"},
		},
	} {
		c.want.FinishTimeout = 30 * time.Second
		wantEqual(t, translated(t, c.text, strings.Fields(c.overrides)...).Config.WandB, c.want)
	}
}

func TestWrongWandBSettings(t *testing.T) {
	for overrides, want := range map[string]string{
		"wandb.mode=offlin":                      "did you mean offline?",
		"wandb.base_url=https://me:pw@host":      "wandb.base_url cannot hold a user",
		"wandb.resume_run_id=team/p/x1":          "must be the id alone",
		"wandb.resume_run_id=x model.path=[a,b]": "lists 2 models",
	} {
		_, err := readNoticed(minimalOwn, strings.Fields(overrides)...)
		wantProblems(t, err, want)
	}
}
