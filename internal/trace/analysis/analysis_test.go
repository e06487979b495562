package analysis

import (
	"encoding/json"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/trace"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func side(t *testing.T, name string) Side {
	return Side{name, trace.Source{Paths: []string{"../testdata/" + name}, Warn: func(err error) {
		if !strings.Contains(err.Error(), "left out 1 rollout without a task id") {
			t.Error(err)
		}
	}}}
}

func compared(t *testing.T, a, b, ruleText string) *Comparison {
	var rule Rule
	check(t, rule.Set(ruleText))
	c, err := Compare(t.Context(), side(t, a), side(t, b), rule)
	check(t, err)
	return c
}

func reported(t *testing.T, name string, o ErrorOptions) *Report {
	r, err := Errors(t.Context(), side(t, name), o)
	check(t, err)
	return r
}

func tasksByOutcome(c *Comparison) map[Outcome][]string {
	tasks := map[Outcome][]string{}
	for _, p := range c.Pairs {
		tasks[p.Outcome] = append(tasks[p.Outcome], p.Task)
	}
	return tasks
}

// platoonIssue has the keys that Platoon prints, apart from the file's path.
type platoonIssue struct {
	Task       string `json:"task_id"`
	Collection string `json:"collection_id"`
	Title      string
	Reason     string
	Steps      []int `json:"step_refs"`
}

func TestResultsArePlatoons(t *testing.T) {
	var expected struct {
		Compare       map[string]map[Outcome][]string
		Errors        map[string][]platoonIssue
		WithSuccesses map[string][]platoonIssue `json:"errors_with_successes"`
	}
	text, err := os.ReadFile("../testdata/expected.json")
	check(t, err)
	check(t, json.Unmarshal(text, &expected))
	if len(expected.Compare) == 0 || len(expected.Errors) == 0 || len(expected.WithSuccesses) == 0 {
		t.Fatal("expected.json lacks a part")
	}
	for names, want := range expected.Compare {
		a, b, _ := strings.Cut(names, " ")
		if got := tasksByOutcome(compared(t, a, b, "platoon")); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %v, want %v", names, got, want)
		}
	}
	for successes, cases := range map[bool]map[string][]platoonIssue{false: expected.Errors, true: expected.WithSuccesses} {
		for name, want := range cases {
			text, err := json.Marshal(reported(t, name, ErrorOptions{Rule: Rule{text: "platoon"}, IncludeSuccesses: successes}))
			check(t, err)
			var got struct{ Issues []platoonIssue }
			check(t, json.Unmarshal(text, &got))
			if !reflect.DeepEqual(got.Issues, want) {
				t.Errorf("%s: got %+v, want %+v", name, got.Issues, want)
			}
		}
	}
}

func TestABonusNeitherHidesNorFakesSuccess(t *testing.T) {
	c := compared(t, "a", "b", "auto")
	if got, want := tasksByOutcome(c)[ABetter], []string{"hidden-by-bonus", "last-step", "won-by-a"}; !slices.Equal(got, want) {
		t.Errorf("A won %v, want %v", got, want)
	}
	for _, part := range []string{"A is a: 4 of 9 rollouts succeeded", "--success platoon judges 2 rollouts otherwise", "won-by-a  A 1/2  B 0/1"} {
		if !strings.Contains(c.String(), part) {
			t.Errorf("no %q in\n%s", part, c)
		}
	}
	if got := tasksByOutcome(compared(t, "a", "b", "1.1"))[ABetter]; !slices.Equal(got, []string{"hidden-by-bonus"}) {
		t.Errorf("from 1.1 up, A won %v", got)
	}
}

func TestMessagesAreNormalised(t *testing.T) {
	for message, want := range map[string]string{
		"ValueError: no shop in New York, says JSON":                        "ValueError: no shop in <name>, says JSON",
		"Timed out after 30.5 s":                                            "Timed out after <n> s",
		"Traceback (most recent call last):\n  cell 1\nKeyError: 'plank'\n": "KeyError: <text>",
		"can't open /tmp/a1/b.txt, it's gone\nmore":                         "can't open <path>, it's gone",
		"object at 0x7fab of 1b9d6bcd-bbfd-4b2d-9b5d-ab8dfbbd4bed is -3":    "object at <id> of <id> is <n>",
	} {
		if got := normalise(message); got != want {
			t.Errorf("%q became %q, want %q", message, got, want)
		}
	}
	if first := reported(t, "a", ErrorOptions{}).Clusters()[0]; first.Label != "Exhausted the budget of <n> steps" || len(first.Members) != 2 {
		t.Errorf("the largest group is %+v", first)
	}
}

func TestASampleRepeatsAndReachesEveryIssue(t *testing.T) {
	seen := map[string]bool{}
	for seed := range uint64(20) {
		o := ErrorOptions{Sample: 2, Seed: seed}
		r := reported(t, "a", o)
		if len(r.Issues) != 2 || r.Found != 5 || !reflect.DeepEqual(r, reported(t, "a", o)) {
			t.Fatalf("seed %d: %s", seed, r)
		}
		seen[r.Issues[0].Reason], seen[r.Issues[1].Reason] = true, true
	}
	if len(seen) != 5 || seen[""] {
		t.Errorf("sampled %v", seen)
	}
}

func TestAComparisonSaysWhenNoTaskIsShared(t *testing.T) {
	for b, want := range map[string]bool{"b/events_0.jsonl": false, "b/events_1.jsonl": true} {
		if summary := compared(t, "a/events_0.jsonl", b, "auto").Summary(); strings.Contains(summary, "No task is on both sides") != want {
			t.Errorf("against %s:\n%s", b, summary)
		}
	}
}
