package project

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
)

const promptRow = `{"messages": [{"role": "user", "content": "a"}]}` + "\n"

func distill(overrides ...string) []string {
	return append([]string{"dataset_type=distill", "teacher.path=org/large"}, overrides...)
}

func TestListOfModelsAndEarlierRuns(t *testing.T) {
	const id = "acfa2862-23a9-4e65-ab68-b9b2698b0e75"
	enter(t, map[string]string{
		"config.yml":          strings.Replace(minimalConfig, "org/model", "[org/a, ./runs/first, first, "+id+"]", 1),
		"runs/first/run.json": "{}",
		"a,b/config.json":     "{}",
	})
	c := load(t).Config
	wantEqual(t, c.Models, []string{"org/a", "runs/first", "first", id})
	wantEqual(t, c.Model.Path, "org/a")
	for value, want := range map[string][]string{
		"x/a": {"x/a"}, "x/a, x/b": {"x/a", "x/b"}, `["x/a", 'x/b']`: {"x/a", "x/b"}, "a,b": {"a,b"},
	} {
		wantEqual(t, load(t, "model.path="+value).Config.Models, want)
	}
	for _, value := range []string{"[org/a, null]", "[[org/a]]", "{name: org/a}"} {
		enter(t, map[string]string{"config.yml": strings.Replace(minimalConfig, "org/model", value, 1)})
		_, err := Load(".", Options{})
		wantProblems(t, err, "config.yml:5: model.path must be one value, or a list")
	}
}

func TestReasoningModes(t *testing.T) {
	enter(t, nil)
	for overrides, want := range map[string]Rollout{
		"rollout.reasoning_mode=null":    {},
		"rollout.reasoning_mode=None":    {Thinking: new(false)},
		"rollout.reasoning_mode=xhigh":   {Thinking: new(true), Effort: "xhigh"},
		"rollout.thinking_mode=disabled": {Thinking: new(false)},
		"rollout.thinking_mode=easy":     {Thinking: new(true), Effort: "low"},
		"rollout.thinking_mode=hard":     {Thinking: new(true), Effort: "high"},

		"rollout.reasoning_mode=none rollout.thinking_mode=hard": {Thinking: new(false)},
	} {
		got := load(t, strings.Fields(overrides)...).Config.Rollout
		wantEqual(t, Rollout{Thinking: got.Thinking, Effort: got.Effort}, want)
	}
}

func TestKeysInMCPAddressesStayOutOfFilesAndMessages(t *testing.T) {
	addresses := URLs{"https://ann:SECRET@one.example/SECRET/mcp?key=SECRET,2#SECRET", "localhost:8931/SECRET"}
	enter(t, map[string]string{"config.yml": fmt.Sprintf("%srollout:\n  mcp_url: [%q, %q]\n", minimalConfig, addresses[0], addresses[1])})
	p := load(t)
	wantEqual(t, p.Config.Rollout.MCP, addresses)
	wantEqual(t, load(t, "rollout.mcp_url="+addresses[0]).Config.Rollout.MCP, addresses[:1])
	wantEqual(t, load(t, "rollout.mcp_url=${SERVER}").Config.Rollout.MCP, URLs{"${SERVER}"})
	wantEqual(t, []string{p.Position("rollout.mcp_url"), p.Position("rollout.top_k"), p.Position("sandbox.memory")},
		[]string{"config.yml:9", "config.yml:8", "config.yml"})
	encoded, err := json.Marshal(p.Config)
	must(t, err)
	_, err = Load(".", Options{Overrides: []string{"rollout.mcp_url=[SECRET, http://a b/SECRET]"}})
	wantProblems(t, err, "number 1 is neither", "number 2 is neither")
	shown := fmt.Sprintf("%s %+v %v", encoded, p.Config, err)
	if strings.Contains(shown, "SECRET") || !strings.Contains(shown, `["one.example","localhost:8931"]`) {
		t.Errorf("want the hosts alone in %s", shown)
	}
}

func TestTeacher(t *testing.T) {
	enter(t, map[string]string{"train.jsonl": promptRow, "large/config.json": "{}"})
	t.Chdir("..")
	p, err := Load("demo", Options{Overrides: distill("teacher.path=large", "teacher.adapter=tuned", "data.group_size=1")})
	must(t, err)
	wantEqual(t, p.Config.Teacher, Teacher{Path: "demo/large", Adapter: "demo/tuned"})
	wantEqual(t, []any{p.Config.Samples(), p.Config.Algorithm.KLPenalty, p.Notices}, []any{true, 0.0, []string(nil)})
	t.Chdir("demo")
	wantEqual(t, load(t, distill("rollout.max_turns=2")...).Config.Teacher.Agentic, true)
	wantEqual(t, load(t, distill("rollout.max_turns=2", "teacher.agentic=false")...).Config.Teacher.Agentic, false)
	_, err = Load(".", Options{Overrides: distill("teacher=null")})
	wantProblems(t, err, "teacher.path is required")
}

func TestNullClearsASection(t *testing.T) {
	enter(t, map[string]string{"config.yml": minimalConfig + "rollout: {max_turns: 3, top_k: 2}\n"})
	r := load(t, "rollout=none", "rollout.top_k=5").Config.Rollout
	wantEqual(t, []int{r.MaxTurns, r.TopK}, []int{1, 5})
}

func TestStepZeroIsTheEndOfEachEpoch(t *testing.T) {
	enter(t, nil)
	c := load(t, "trainer.save_step=0", "trainer.eval_step=0").Config
	wantEqual(t, []int{c.Trainer.SaveStep, c.Evals[0].Step}, []int{EachEpoch, EachEpoch})
	for every, want := range map[int][]int{EachEpoch: {3, 6}, 0: nil, 2: {2, 4, 6}} {
		var steps []int
		for step := 1; step <= 7; step++ {
			if Due(every, step, 3) {
				steps = append(steps, step)
			}
		}
		wantEqual(t, steps, want)
	}
}

func TestNotices(t *testing.T) {
	const both = `{"text": "a", "rewards": ["r"], "messages": [{"role": "assistant", "content": "a"}, {"role": "user", "content": "a"}]}`
	enter(t, map[string]string{"train.jsonl": both})
	for overrides, want := range map[string]string{
		"project_id=a organization_id= trainer.max_billing=5":          "no effect here: project_id, trainer.max_billing",
		"evals.0.step=1 evals.0.file=train.jsonl evals.0.pass4_temp=1": "is off: evals.0.pass4_temp",
		"teacher.path=a/b":                                                         "do not affect rl training: teacher.path",
		"algorithm.gae_lambda=0.5":                                                 "applies only when algorithm.adv_estimator is gae",
		"data.group_size=1":                                                        "GRPO learns from differences",
		"trainer.eval_step=5":                                                      "measure the training rows",
		"rollout.mcp_url=localhost:1 rollout.max_turns=1":                          "",
		"algorithm.adv_estimator=reinforce data.group_size=1":                      "REINFORCE learns from differences",
		"dataset_type=distill teacher.path=a/b algorithm.kl_penalty_coef=0.1":      "with weight 1: algorithm.kl_penalty_coef",
		"dataset_type=distill teacher.path=a/b rollout.mcp_url=localhost:1":        "needs teacher.agentic",
		"dataset_type=midtrain rollout.max_context_window=9 rollout.temperature=1": "midtrain training: rollout.temperature",

		"dataset_type=sft data.group_size=1 algorithm.cispo_cap=2 rollout.reasoning_mode=none teacher.path=a/b": "" +
			"sft training: data.group_size, algorithm.cispo_cap, teacher.path",
	} {
		notices := load(t, strings.Fields(overrides)...).Notices
		if len(notices) != min(len(want), 1) || !strings.Contains(strings.Join(notices, ""), want) {
			t.Errorf("%s: got the notices %q, want %q", overrides, notices, want)
		}
	}
	enter(t, map[string]string{"train.jsonl": numberedRows(2)})
	wantEqual(t, load(t, "algorithm.adv_estimator=reinforce", "data.group_size=1", "data.batch_size=2").Notices, nil)
}

func TestToolsFile(t *testing.T) {
	const tools, other = "from rnow.core import tool as t\n", "HOME = 1\n"
	for _, c := range []struct {
		files   map[string]string
		want    string
		notices int
	}{
		{nil, "", 0},
		{map[string]string{"tools.py": other}, "tools.py", 0},
		{map[string]string{"env.py": other}, "", 0},
		{map[string]string{"env.py": tools}, "env.py", 0},
		{map[string]string{"env.py": tools, "tools.py": ""}, "env.py", 0},
		{map[string]string{"env.py": other, "tools.py": tools}, "tools.py", 0},
		{map[string]string{"env.py": tools, "tools.py": tools}, "tools.py", 1},
	} {
		enter(t, c.files)
		p := load(t)
		wantEqual(t, []any{p.ToolsFile, len(p.Notices)}, []any{c.want, c.notices})
	}
}
