package trace

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/fixture"
	"lockstep/internal/runlog/runlogtest"
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func write(t *testing.T, path, text string) string {
	t.Helper()
	check(t, os.MkdirAll(filepath.Dir(path), 0o777))
	check(t, os.WriteFile(path, []byte(text), 0o666))
	return path
}

// sound returns a source that must give no warning.
func sound(t *testing.T, paths ...string) Source {
	return Source{Paths: paths, Warn: func(err error) { t.Errorf("warning: %v", err) }}
}

func stepsFlag(t *testing.T, text string) (s Steps) {
	check(t, s.Set(text))
	return s
}

func stepLine(code string, time int) string {
	return fmt.Sprintf(`{"type": "trajectory_step_added", "trajectory_id": "t", "step": {"code": %q}, "ts": %d}`+"\n", code, time)
}

func codes(events []Event) string {
	var all []string
	for _, e := range events {
		all = append(all, e.Step.field("code"))
	}
	return strings.Join(all, " ")
}

func textOf(s Source) string {
	var text strings.Builder
	for r := range s.Rollouts {
		text.WriteString(r.String())
	}
	return text.String()
}

func TestDumpsReadLikeTheirEvents(t *testing.T) {
	events, dumps := textOf(sound(t, "testdata/a")), textOf(sound(t, "testdata/dumps"))
	if want := strings.ReplaceAll(events, "reward 0  0 steps  unfinished", "reward 0  0 steps"); dumps != strings.ReplaceAll(want, "neither  reward 0", "neither  reward -") {
		t.Errorf("dumps:\n%s\nevents:\n%s", dumps, events)
	}
	for _, part := range []string{"hidden-by-bonus  reward 1.2  1 step", "\n  sub-agent Solve sub", `[/x] \x1b]0;title\a`, "code: print(guess(1))"} {
		if !strings.Contains(events, part) {
			t.Errorf("no %q in\n%s", part, events)
		}
	}
}

func TestFilesReadAlikeHoweverSaved(t *testing.T) {
	for _, name := range []string{"testdata/a/events_5.jsonl", "testdata/dumps/first.json"} {
		text, err := os.ReadFile(name)
		check(t, err)
		want, count := textOf(sound(t, name)), len(slices.Collect(sound(t, name).Events))
		for form, saved := range fixture.SavedForms(t, string(text)) {
			s := sound(t, write(t, filepath.Join(t.TempDir(), filepath.Base(name)), saved))
			if got := textOf(s); got != want {
				t.Errorf("%s as %s: got\n%s", name, form, got)
			}
			if got := len(news(&watch{Source: s, path: s.Paths[0]})); got != count {
				t.Errorf("%s as %s: followed %d events, want %d", name, form, got, count)
			}
		}
	}
}

func TestDamagedLinesAreNamedAndPassedOver(t *testing.T) {
	text := stepLine("a", 1) + "{\"type\": \n[1]\n{}\n" + `{"type": "trajectory_created"}` + "\n" + stepLine("b", 2)
	var warnings []string
	s := Source{Paths: []string{write(t, filepath.Join(t.TempDir(), "e.jsonl"), text)}}
	s.Warn = func(err error) { warnings = append(warnings, err.Error()) }
	read, followed := codes(slices.Collect(s.Events)), codes(news(&watch{Source: s, path: s.Paths[0]}))
	if read != "a b" || followed != "a b" || len(warnings) != 8 {
		t.Fatalf("read %q and followed %q, with %q", read, followed, warnings)
	}
	for i, warning := range warnings {
		if !strings.Contains(warning, fmt.Sprintf("e.jsonl:%d: passed over", i%4+2)) {
			t.Errorf("warning %d is %q", i, warning)
		}
	}
}

func TestFilesAreMergedByTime(t *testing.T) {
	dir := t.TempDir()
	write(t, filepath.Join(dir, "1.jsonl"), stepLine("c", 3)+stepLine("f", 6))
	write(t, filepath.Join(dir, "2.jsonl"), stepLine("a", 1)+stepLine("d", 4)+stepLine("e", 5))
	write(t, filepath.Join(dir, "3.jsonl"), stepLine("b", 2)+stepLine("g", 7))
	write(t, filepath.Join(dir, "empty.jsonl"), "")
	write(t, filepath.Join(dir, "below", "4.jsonl"), stepLine("unseen", 1))
	if got := codes(slices.Collect(sound(t, dir).Events)); got != "a b c d e f g" {
		t.Errorf("got %q", got)
	}
}

func eventFile(run, kind string, folder int) string {
	return filepath.Join(run, "rollouts", kind, fmt.Sprint(folder), "events", "e.jsonl")
}

func TestStepsChooseFromEitherKindOfRun(t *testing.T) {
	withEvents, withLog := t.TempDir(), filepath.Join(t.TempDir(), "run")
	runlogtest.New(t, withLog, runlogtest.Options{Steps: 11, Groups: 1, GroupSize: 1})
	for step := 1; step <= 11; step++ {
		write(t, eventFile(withEvents, "train", step-1), stepLine("x", 1))
	}
	choices := map[string]string{"all": "1 2 3 4 5 6 7 8 9 10 11", "last": "11", "1": "1", "2-3": "2 3", "10-": "10 11", "12": ""}
	for choice, want := range choices {
		for _, run := range []string{withEvents, withLog} {
			s := sound(t, run)
			s.Steps = stepsFlag(t, choice)
			var got []string
			for r := range s.Rollouts {
				got = append(got, strings.TrimSuffix(strings.TrimPrefix(r.Place, "step "), ", group 0"))
				if again, err := Load(r.Origin); err != nil || again.String() != r.String() {
					t.Errorf("loading %v again: %v", r.Origin, err)
				}
			}
			if strings.Join(got, " ") != want {
				t.Errorf("--steps %s of %s: got %v, want %s", choice, run, got, want)
			}
		}
	}
	write(t, eventFile(withEvents, "eval", 0), stepLine("before", 1))
	s := sound(t, withEvents)
	s.Eval, s.Steps = true, stepsFlag(t, "0")
	if got := codes(slices.Collect(s.Events)); got != "before" {
		t.Errorf("the first evaluation has %q", got)
	}
	for _, bad := range []string{"", "-1", "3-2", "x", "1-2-3"} {
		if new(Steps).Set(bad) == nil {
			t.Errorf("--steps %q was taken", bad)
		}
	}
}

const episodeLine = `{"step": 2, "group": 1, "row": "demo/train.jsonl:4", "turns": 2, "reward": null, "advantage": 0, "truncated": true,
"rewards": {"format": 1, "judge": null}, "messages": [
{"role": "user", "content": "1+1?"}, {"role": "assistant", "content": "2"}, {"role": "user", "content": "6*7?"},
{"role": "assistant", "content": "<think>hard</think>\n", "tool_calls": [{"function": {"name": "times", "arguments": {"a":6}}}]},
{"role": "tool", "content": "42"}, {"role": "assistant", "content": "It is 42."}],
"children": [{"turns": 1, "reward": 1, "finish_message": "ok", "messages": [{"role": "user", "content": "help"}, {"role": "assistant", "content": "ok"}]}]}`

func TestAnEpisodeBecomesSteps(t *testing.T) {
	r, err := parse([]byte(episodeLine), Origin{})
	check(t, err)
	want := `train.jsonl:4  reward -  2 steps  error  (step 2, group 1)
  goal: user: 1+1?
    ` + `
    assistant: 2
    ` + `
    user: 6*7?
  error: cut off at a limit on length
  rewards: format 1
  advantage: 0
  step 0
    thought: hard
    call: times({"a":6})
    output: 42
  step 1
    reply: It is 42.
  sub-agent help  reward 1  1 step
    goal: help
    finish: ok
    step 0
      reply: ok
`
	if got := r.whole.String(); got != want {
		t.Errorf("got\n%s", got)
	}
}

func FuzzParse(f *testing.F) {
	f.Add([]byte(episodeLine))
	for _, name := range []string{"testdata/a/events_4.jsonl", "testdata/dumps/rest.jsonl"} {
		text, err := os.ReadFile(name)
		check(f, err)
		for line := range bytes.Lines(text) {
			f.Add(line)
		}
	}
	f.Fuzz(func(t *testing.T, line []byte) {
		r, err := parse(line, Origin{})
		if err != nil {
			return
		}
		var rollout Rollout
		text := ""
		for _, e := range r.events() {
			rollout.Apply(e)
			text += e.String() + e.Step.Label(0)
		}
		if text += rollout.String(); strings.ContainsAny(text, "\x1b\a\r\u009b") {
			t.Errorf("a control character got through: %q", text)
		}
	})
}
