package textcraft

import (
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"testing"

	"lockstep/agent"
	"lockstep/internal/envs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir, settings string) *plugin {
	t.Helper()
	p, err := Open(t.Context(), envs.Options{Dir: dir, Settings: []byte(settings), Output: new(strings.Builder)})
	must(t, err)
	return p.(*plugin)
}

// replay checks that a task reads back as it is, and that its solution works. It returns its misc.
func replay(t *testing.T, p *plugin, task agent.Task) misc {
	t.Helper()
	row, err := json.Marshal(task)
	must(t, err)
	if again, err := p.ReadTask(row); err != nil || !reflect.DeepEqual(again, task) {
		t.Fatalf("%s reads back as %v, %v", row, again, err)
	}
	m, err := p.readMisc(task)
	must(t, err)
	for _, step := range m.Gold {
		must(t, p.book.craft(m.Stock, step.Ingredients, amount{step.Target.item, step.Made}))
	}
	for item, count := range m.Targets {
		if m.Stock[item] < count {
			t.Errorf("%s ends with %v", task.Goal, m.Stock)
		}
	}
	return m
}

func TestGeneratedTasksAreSolvableAndHeldOutTargetsAreNew(t *testing.T) {
	const settings = `{"train_tasks": 300, "eval_tasks": 60, "items_per_tier": 4}`
	p := open(t, "", settings)
	train, heldOut, err := p.Tasks(t.Context())
	must(t, err)
	depths := map[string][2]int{"easy": {2, 3}, "medium": {4, 6}, "hard": {7, 9}, "extreme": {10, 12}}
	trained, shares := map[string]bool{}, counts{}
	for _, task := range train {
		m := replay(t, p, task)
		item := m.Targets.items()[0]
		trained[item] = true
		shares[m.Difficulty]++
		if d := depths[m.Difficulty]; m.Depth < d[0] || m.Depth > d[1] || !strings.HasSuffix(item, fmt.Sprint("_i", m.Depth)) {
			t.Errorf("%s is %s, at depth %d", item, m.Difficulty, m.Depth)
		}
	}
	for name, want := range (counts{"easy": 75, "medium": 105, "hard": 75, "extreme": 45}) {
		if shares[name] < want-25 || shares[name] > want+25 { // three standard deviations
			t.Errorf("%d tasks are %s, want about %d", shares[name], name, want)
		}
	}
	for _, task := range heldOut {
		if trained[replay(t, p, task).Targets.items()[0]] {
			t.Errorf("%s is also trained on", task.Goal)
		}
	}
	again, _, _ := open(t, "", settings).Tasks(t.Context())
	other, _, _ := open(t, "", `{"train_tasks": 1, "items_per_tier": 4, "seed": 1}`).Tasks(t.Context())
	if len(heldOut) != 60 || !reflect.DeepEqual(again, train) || reflect.DeepEqual(other[0], train[0]) {
		t.Error("the tasks do not follow from the options")
	}
}

func TestWrongOptions(t *testing.T) {
	dir := folder(t, map[string]string{"a.json": shapeless("a", 1, `"x"`), "b.json": shapeless("b", 1, `"x"`)})
	for settings, want := range map[string]string{
		`{"train_tasks": 0}`:                               "env.options.train_tasks is 0",
		`{"items_per_tier": 1000000}`:                      "env.options.items_per_tier is 1000000",
		`{"subagent_bonus": -1}`:                           "cannot be negative",
		`{"eval_difficulties": ["Easy"]}`:                  `env.options.eval_difficulties has "Easy"`,
		`{"tags": {"a": ["b"]}}`:                           "set env.options.recipes",
		`{"recipes": "absent"}`:                            "absent",
		`{"recipes": ".", "train_difficulties": ["hard"]}`: "train_difficulties has hard, but too few items have a depth of 7 to 9",
	} {
		p, err := Open(t.Context(), envs.Options{Dir: dir, Settings: []byte(settings)})
		if err == nil {
			_, _, err = p.Tasks(t.Context())
		}
		if !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %s", settings, err, want)
		}
	}
}

func TestWrongRows(t *testing.T) {
	p, _ := workshop(t, `{"wood": 1}`)
	for misc, want := range map[string]string{
		`{}`:                             "misc.target_items: name at least one item",
		`{"target_items": {"cart": 0}}`:  "name at least one item",
		`{"target_items": {"cart": -1}}`: `the count of "cart" is -1`,
		`{"target_items": {"ship": 1}}`:  `no recipe makes "ship"; env.options.recipes`,
		`{"target_items": {"cart": 1}, "initial_inventory": {"wood": -1}}`: "misc.initial_inventory: the count",
		`{"target_items": {"coin": 1}, "initial_inventory": {"wood": 1}}`:  "coin cannot be crafted",
	} {
		if _, err := p.ReadTask([]byte(`{"misc": ` + misc + `}`)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %s", misc, err, want)
		}
	}
}

func TestARowThatOmitsAlternativesGetsThem(t *testing.T) {
	p := open(t, folder(t, map[string]string{"lamp.json": shapeless("lamp", 2, `"wick", ["oil", "wax"]`)}), `{"recipes": "."}`)
	task, err := p.ReadTask([]byte(`{"misc": {"target_items": {"lamp": 6, "other": null}, "initial_inventory": {"wick": 3},
		"gold_trajectory": [{"action": "craft", "target": ["lamp", 3], "ingredients": {"wick": 3}, "result_count": 6}]}}`))
	must(t, err)
	m, err := p.readMisc(task)
	must(t, err)
	if m.Stock.String() != "3x oil, 3x wick" || task.Goal != "Craft 6x lamp." || !strings.Contains(fmt.Sprint(p.output), "3x oil") {
		t.Errorf("got %q with %v, and the notice %q", task.Goal, m.Stock, p.output)
	}
}
