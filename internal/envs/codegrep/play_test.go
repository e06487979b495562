package codegrep

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"lockstep/agent"
	"lockstep/grpo"
	"lockstep/internal/envs"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, dir, settings string) envs.Plugin {
	t.Helper()
	p, err := Open(t.Context(), envs.Options{Dir: dir, Settings: []byte(settings)})
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p
}

func play(t *testing.T, p envs.Plugin, actions string, task agent.Task, reply func([]chat.Message) string) grpo.Episode {
	t.Helper()
	a, err := agent.New(t.Context(), p, agent.Options{Actions: actions})
	must(t, err)
	e, err := scripted.Play(t.Context(), a.Problem(task), reply)
	must(t, err)
	return e
}

func spell(actions, name string, arguments map[string]any) string {
	text, _ := json.Marshal(arguments)
	if actions == "code" {
		return fmt.Sprintf("<python>\nprint(%s(**%s))\n</python>", name, text)
	}
	return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>", name, text)
}

var shownPath = regexp.MustCompile(`(?m)^[\w/]+\.py`)

// naming answers with every path of the last message, once first has been called.
func naming(actions string, first func(goal string) string) func([]chat.Message) string {
	return func(conversation []chat.Message) string {
		last := conversation[len(conversation)-1].Content
		if len(conversation) == 2 {
			return first(last)
		}
		return spell(actions, "finish", map[string]any{"message": shownPath.FindAllString(last, -1)})
	}
}

func solver(actions string) func([]chat.Message) string {
	return naming(actions, func(goal string) string {
		pattern := strings.Split(goal, "`")[1]
		if strings.HasPrefix(goal, "Raise") {
			pattern += " ="
		}
		return spell(actions, "search", map[string]any{"pattern": pattern})
	})
}

func TestASolverEarnsTheFullRewardAndAListOfAllFilesLittle(t *testing.T) {
	p := open(t, "", "")
	train, heldOut, err := p.Tasks(t.Context())
	must(t, err)
	if again, _, _ := open(t, "", "").Tasks(t.Context()); !reflect.DeepEqual(again, train) {
		t.Error("the tasks do not repeat")
	}
	goals, listed := map[string]bool{}, 0.0
	for i, task := range append(heldOut, train...) {
		actions := "tools"
		if i == 0 {
			actions = "code"
		}
		if e := play(t, p, actions, task, solver(actions)); e.Total != 1 || goals[task.Goal] {
			t.Errorf("%s: got %v after\n%v", task.Goal, e.Grade, e.Messages)
		}
		goals[task.Goal] = true
	}
	for _, task := range heldOut {
		listed += play(t, p, "tools", task, naming("tools", func(string) string {
			return spell("tools", "list_files", map[string]any{"recursive": true})
		})).Total
	}
	// docs/codegrep.md has these figures.
	if got := fmt.Sprintf("%d, %d, %.2f", len(train), len(heldOut), listed/float64(len(heldOut))); got != "148, 37, 0.12" {
		t.Errorf("the tasks for training, those held out and the score for all files are %s", got)
	}
}

func TestAnswers(t *testing.T) {
	const a, b, c = "shop/api/rules.py", "shop/core/rules.py", "shop/jobs/rules.py"
	p := open(t, "", "")
	task, err := p.ReadTask(fmt.Appendf(nil, `{"id": "t", "goal": "Change it.", "max_steps": 1, "target": [%q, %q]}`, a, b))
	must(t, err)
	tags := func(list string) string { return "<file-list>" + list + "</file-list>" }
	finish := func(message any) string { return spell("tools", "finish", map[string]any{"message": message}) }
	both := "['" + a + "', './" + b + "']"
	for reply, want := range map[string]float64{
		"They are:\n" + tags(both):          1,
		finish(tags(both)):                  1,
		finish(both):                        1,
		finish(a + "\r\n" + b + "\n"):       1,
		tags(both) + finish("Found them."):  1,
		tags("['x']") + "No: " + tags(both): 1,
		finish([]string{a}):                 2.0 / 3,
		finish([]string{a, a, "./" + a}):    2.0 / 3,
		finish([]string{a, c}):              0.5,
		finish([]string{a, b, c}):           0.8,

		"I found all the right files.": 0,
		finish("success"):              0,
		finish(""):                     0,
		tags("[]"):                     0,
		tags("['" + a + "'"):           0,
		finish([]string{"*", "**/*.py", "shop/*/rules.py"}):         0,
		finish([]string{".", "/", "", "shop", "shop/api/"}):         0,
		finish([]string{"../" + a, "/" + a, "shop/../../" + b}):     0,
		tags(both) + spell("tools", "list_files", map[string]any{}): 0,
	} {
		if e := play(t, p, "tools", task, func([]chat.Message) string { return reply }); e.Total != want {
			t.Errorf("%s earns %v, want %v", reply, e.Grade, want)
		}
	}
	if e := play(t, p, "code", task, func([]chat.Message) string { return tags(both) }); e.Total != 1 {
		t.Errorf("tags in place of code earn %v", e.Grade)
	}
}

func TestASlowSearchOfALongLineEndsWithItsContext(t *testing.T) {
	files := treeOf(map[string]string{"min.js": strings.Repeat("a", maxFileBytes-1) + "b"})
	if shown, err := files.search(t.Context(), request{Pattern: "a+b$", Start: 1}); err != nil || !strings.HasPrefix(shown, "min.js:1: aaa") {
		t.Errorf("got %q and %v", shown, err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	// To its end, this search would outlast the limit of go test.
	if _, err := files.search(ctx, request{Pattern: strings.Repeat(`\pL{999}`, 60) + "c", Start: 1}); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
