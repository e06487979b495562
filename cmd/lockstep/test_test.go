package main

import (
	"fmt"
	"os"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"
)

// rollout spells out rnow's keys, so that a change to them fails here.
type rollout struct {
	Completed    any            `json:"completed"`
	Success      bool           `json:"success"`
	TotalReward  *float64       `json:"total_reward"`
	Rewards      map[string]any `json:"rewards"`
	Turns        int            `json:"turns"`
	TotalTokens  int            `json:"totalTokens"`
	PromptTokens int            `json:"promptTokens"`
	Completion   string         `json:"completion"`
	Model        string         `json:"model"`
	Row          string         `json:"row"`
	Conversation []struct {
		Role    string `json:"role"`
		Content string `json:"content"`
	} `json:"conversation"`
}

func (w *workspace) test(args ...string) []rollout {
	w.t.Helper()
	return decodeLines[rollout](w.t, w.succeed(append([]string{"test", "--json"}, args...)...).stdout)
}

func TestRolloutsAreStoredWithRnowsKeys(t *testing.T) {
	w := newWorkspace(t)
	check(t, os.MkdirAll(w.path("rollouts/rollout_9"), 0o777))
	printed := w.test("-n", "2")[1]
	file := w.read("rollouts/rollout_10/sample_2.json")
	var keys []string
	for _, match := range regexp.MustCompile(`(?m)^  "(\w+)"`).FindAllStringSubmatch(file, -1) {
		keys = append(keys, match[1])
	}
	const want = "id completed success total_reward rewards errors turns truncated totalTokens promptTokens completion metadata model row conversation"
	if strings.Join(keys, " ") != want || !reflect.DeepEqual(printed, decode[rollout](t, file)) {
		t.Errorf("printed %+v, and stored %s", printed, file)
	}
	if r := printed; r.Completed != true || r.Rewards["length"] != *r.TotalReward || r.TotalTokens != r.PromptTokens+8 || r.Completion != r.Conversation[1].Content {
		t.Errorf("got %+v", r)
	}
}

func TestTheRowsOfATest(t *testing.T) {
	w := newWorkspace(t)
	for flags, want := range map[string]string{
		"-e 2,0 -e 2":                          "1 3 3",
		"--all -e 0 data.val_split=0.3":        "1 2 3",
		"-e 0 -e 1 -n 3 data.val_split=0.3 -v": "1 2",
		"-n 6":                                 "1 1 2 2 3 3",
	} {
		var lines []string
		for _, r := range w.test(strings.Fields(flags)...) {
			lines = append(lines, strings.TrimPrefix(r.Row, "train.jsonl:"))
		}
		if slices.Sort(lines); strings.Join(lines, " ") != want {
			t.Errorf("%s: got lines %v", flags, lines)
		}
	}
	assertContains(t, w.fail("test", "-e", "3"), "entries 0 to 2")
}

func TestAFailedRewardFailsItsRollout(t *testing.T) {
	w := newWorkspace(t)
	w.write("rewards.py", graders)
	w.write("train.jsonl", promptRow("one", `"rewards": ["calculate", "size"], "metadata": {"answer": "1/0"}`)+
		promptRow("two", `"rewards": ["calculate"], "metadata": {"answer": "9^9^9^9"}`)+promptRow("three", `"rewards": ["size"]`))
	out := w.exit(1, "", "test", "--all")
	assertContains(t, out.stdout, "reward calculate: error", "ZeroDivisionError", "reward calculate: timeout", "FAILED")
	assertContains(t, out.stderr, "2 of 3 rollouts failed")
	for i, want := range []any{"error", "error", true} {
		r := decode[rollout](t, w.read(fmt.Sprintf("rollouts/rollout_1/sample_%d.json", i+1)))
		if r.Completed != want || r.Success != (want == true) {
			t.Errorf("got %+v", r)
		}
	}
}

func TestOtherDatasetTypesRollOutWithoutRewards(t *testing.T) {
	w := newWorkspace(t)
	if r := w.test("dataset_type=distill", "teacher.path="+w.Model)[0]; r.TotalReward != nil || len(r.Rewards) > 0 || r.Turns != 1 {
		t.Errorf("distill: got %+v", r)
	}
	w.write("train.jsonl", `{"messages": [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}, `+
		`{"role": "user", "content": "c"}, {"role": "assistant", "content": "secret"}]}`)
	if r := w.test("dataset_type=sft")[0]; r.TotalReward != nil || len(r.Conversation) != 4 || r.Completion == "secret" || r.Turns != 1 {
		t.Errorf("sft: got %+v", r)
	}
	const text = "one two three four five six seven eight"
	w.write("train.jsonl", `{"text": "`+text+`"}`)
	r := w.test("dataset_type=midtrain")[0]
	if opening := r.Conversation[0].Content; opening == "" || opening == text || !strings.HasPrefix(text, opening) || r.Completion == "" {
		t.Errorf("midtrain: got %+v", r)
	}
}

func TestRolloutFlagsSetTheTurns(t *testing.T) {
	w := newWorkspace(t)
	w.endEarly()
	const always = "rollout.termination_policy=max_turns"
	w.write("config.yml", strings.Replace(w.read("config.yml"), "max_tokens: 8", "max_tokens: 200, max_turns: 2", 1))
	for flags, want := range map[string]int{"": 1, always: 2, always + " --single-turn": 1, "--termination-policy max_turns --max-turns 3": 3} {
		if r := w.test(strings.Fields(flags)...)[0]; r.Turns != want {
			t.Errorf("%s: got %+v", flags, r)
		}
	}
	w.write("tools.py", lookupTool)
	if with, without := w.test()[0], w.test("--no-tools")[0]; with.PromptTokens < without.PromptTokens+20 {
		t.Errorf("the prompt has %d tokens with a tool and %d without", with.PromptTokens, without.PromptTokens)
	}
}
