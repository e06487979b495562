package harness

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"strings"
	"testing"

	"lockstep/internal/project"
	"lockstep/internal/reward"
	"lockstep/model/chat"
)

func TestScoresEqualThoseOfTheRnowPackage(t *testing.T) {
	p, err := project.Load("testdata/rnow", project.Options{})
	must(t, err)
	data, err := os.ReadFile(p.Config.Data.TrainFile)
	must(t, err)
	lines := strings.Split(string(data), "\n")
	h := open(t, p)
	for i := range p.Train.Len() {
		row := rowOf(t, p, i)
		var stored struct{ Want reward.Result }
		must(t, json.Unmarshal([]byte(lines[row.Line-1]), &stored))
		if got := start(t, h, i).Score(t.Context(), row.Messages); !maps.Equal(got.Values, stored.Want.Values) || got.Total != stored.Want.Total {
			t.Errorf("%s: got %v, want %v", row.Position(), got, stored.Want)
		}
	}
}

func TestBuiltInRewardsNeedNoPython(t *testing.T) {
	t.Setenv("LOCKSTEP_PYTHON", "missing")
	h := open(t, load(t, files{"train.jsonl": rows(`"rewards": ["exact_match", "final_number", "contains"]`), "requirements.txt": "absent"}))
	messages := []chat.Message{{Role: "assistant", Content: "8"}, {Role: "assistant", Content: "It is 7."}, {Role: "user", Content: "9"}}
	if got, want := start(t, h, 0).Score(t.Context(), messages), "{map[contains:1 exact_match:0 final_number:1] 2 []}"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

const rewards = header + `@reward
def length(args: RewardArgs, messages: list) -> float: return 0.25
@reward
def broken(args: RewardArgs, messages: list) -> float: raise KeyError(args.secrets["PASSWORD"])
@reward(precondition=True)
def broken_gate(args: RewardArgs, messages: list) -> float: return args.metadata.get("absent")
@reward(precondition=True)
def shut(args: RewardArgs, messages: list) -> float: return 0
@reward
def secret(args: RewardArgs, messages: list) -> float: return float(args.secrets["FROM_FILE"])
`

func TestTotals(t *testing.T) {
	h := open(t, load(t, files{"rewards.py": rewards, ".env": "FROM_FILE=4\nPASSWORD=sesame-sesame"}))
	for names, want := range map[string]float64{
		"length exact_match": 1.25,
		"secret":             4,
		"length broken":      0.25,
		"broken":             math.NaN(),
		"length broken_gate": math.NaN(),
		"broken_gate shut":   0,
		"length shut":        0,
	} {
		e := start(t, h, 0)
		e.row.Rewards = strings.Fields(names)
		got := e.Score(t.Context(), reply("7"))
		if fmt.Sprint(got.Total) != fmt.Sprint(want) || len(got.Errors) != strings.Count(names, "broken") {
			t.Errorf("%s: got %v, want a total of %v", names, got, want)
		}
		if value, ran := got.Values["broken"]; ran {
			wantText(t, got.Errors, "reward broken on train.jsonl:1: rewards.py:5: KeyError")
			if !math.IsNaN(value) || strings.Contains(fmt.Sprint(got), "sesame") {
				t.Errorf("a failed reward gives %v", got)
			}
		}
	}
}

// The expected texts are made by json.dumps, as in rnow 0.2.4.
const oldRewards = header + `import json
@reward
async def as_before(args: RewardArgs, messages: list) -> float:
    call = json.dumps({"name": "look", "arguments": {"up": "a"}})
    want = [
        "Hi",
        f"Let me see.\n<tool_call>\n{call}\n</tool_call>",
        f"<tool_result>{json.dumps({'found': ['é😀', 1.0]})}</tool_result>",
        f"<tool_result>{json.dumps('Error: a')}</tool_result>",
        "<tool_error>no such tool</tool_error>",
    ]
    assert [m["content"] for m in messages] == want, messages
    return 1.0
`

func TestRewardsOfAnOldProjectSeeCallsAsText(t *testing.T) {
	e := start(t, open(t, load(t, files{"rewards.py": oldRewards, "train.jsonl": rows(`"rewards": ["as_before"]`), "env.py": header + `
@tool
def look(up: str) -> dict:
    """Look."""
    return {"found": ["é😀", 1.0]} if up == "a" else "Error: a"
`})), 0)
	wantCall(t, e, "look", `{"up": "a"}`, `{"found": ["é😀", 1.0]}`)
	wantCall(t, e, "look", `{"up": "b"}`, "Error: a")
	var messages []chat.Message
	must(t, json.Unmarshal([]byte(`[
		{"role": "user", "content": "Hi"},
		{"role": "assistant", "content": "Let me see.", "tool_calls": [{"function": {"name": "look", "arguments": "{\"up\":\"a\"}"}}]},
		{"role": "tool", "content": "{\"found\": [\"é😀\", 1.0]}"},
		{"role": "tool", "content": "Error: a"},
		{"role": "tool", "content": "Error: no such tool"}]`), &messages))
	if got := e.Score(t.Context(), messages); got.Total != 1 || messages[1].Content != "Let me see." {
		t.Errorf("got %v, and the caller's messages are now %v", got, messages)
	}
}
