package main

import (
	"path/filepath"
	"strings"
	"testing"

	"lockstep/internal/fixture"
)

func TestSettingsBeatFlagsWhichBeatVariables(t *testing.T) {
	w := newWorkspace(t)
	project := w.dir
	w.dir = t.TempDir()
	w.env = append(w.env, "REINFORCE_RUN_DIR="+project, "REINFORCE_RUN_NAME=named", "REINFORCE_RUN_EPOCHS=7", "REINFORCE_RUN_LR=0.5")
	w.succeed("run", "--learning-rate", "1e-5", "-b", "3", "data.batch_size=1")
	assertContains(t, w.read(filepath.Join(project, "runs/named/run.json")),
		`"num_epochs": 7`, `"learning_rate": 0.00001`, `"batch_size": 1`, `"name": "named"`)

	w.env = append(w.env, "REINFORCE_RUN_EPOCHS=many")
	assertContains(t, w.exit(2, "", "run").stderr, "REINFORCE_RUN_EPOCHS")
}

func TestVariablesGoByRnowsNames(t *testing.T) {
	w := newWorkspace(t)
	w.env = append(w.env, "REINFORCE_EVAL_PASS4=Yes", "REINFORCE_EVAL_PASS8=1", "REINFORCE_EVAL_MAX_SAMPLES=1", "REINFORCE_TEST_ENTRIES=2 0")
	if got := w.eval("--no-pass8"); got.Rows != 1 || len(got.PassAtK) != 2 || got.Temperatures[4] == 0 {
		t.Errorf("got %d rows and %v", got.Rows, got.Temperatures)
	}
	if got := w.test(); len(got) != 2 || got[0].Row != "train.jsonl:3" {
		t.Errorf("got %+v", got)
	}
}

func TestDebugIsADryRunOnlyAfterRun(t *testing.T) {
	w := newWorkspace(t)
	assertContains(t, w.succeed("run", "--debug").stdout, "3 rows", "memory plan")
	w.assertAbsent("runs")
	assertContains(t, w.succeed("--debug", "run").stderr, "saved the adapter")
}

func TestCloudFlagsGetOneNotice(t *testing.T) {
	w := newWorkspace(t)
	stderr := w.succeed("--api-url", "unused", "eval", "--project-id", "p", "--max-billing", "5", "--eval-id", "e").stderr
	assertContains(t, stderr, "--api-url, --eval-id, --max-billing, --project-id")
	if strings.Count(stderr, "notice") != 1 {
		t.Errorf("want one notice in:\n%s", stderr)
	}
	for _, line := range []string{"login -f", "logout", "orgs mine"} {
		assertContains(t, w.succeed(strings.Fields(line)...).stderr, "nothing to log in to")
	}
	assertContains(t, w.succeed("--version").stdout, "lockstep version ")
}

func TestAListOfModels(t *testing.T) {
	w := newWorkspace(t)
	second := fixture.LoadWithTokenizer(t, "llama").Model
	list := "model.path=" + w.Model + "," + second
	assertContains(t, w.fail("run", list+",./absent"), "absent")
	w.assertAbsent("runs")

	assertContains(t, w.succeed("check", list).stdout, "(qwen3,", "(llama,")
	w.succeed("run", list)
	w.succeed("run", "--output", "alone", "--model", second)
	assertContains(t, w.read("runs/tiny-1-model/run.json"), w.Model)
	if w.read("runs/tiny-2-model"+adapterFile) != w.read("alone"+adapterFile) {
		t.Error("the second model trains otherwise in a list")
	}
	reports, rollouts := decodeLines[report](t, w.succeed("eval", "--json", list).stdout), w.test(list)
	if len(reports) != 2 || reports[1].Model != second || len(rollouts) != 2 || rollouts[1].Model != second {
		t.Errorf("got %+v and %+v", reports, rollouts)
	}
}
