package tui

import (
	"context"
	"fmt"
	"iter"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	tea "charm.land/bubbletea/v2"
	"github.com/charmbracelet/x/ansi"

	"lockstep/internal/trace"
	"lockstep/internal/trace/analysis"
)

// A terminal runs a model's commands one after another, so a test never waits on a clock.
type terminal struct {
	*testing.T
	model tea.Model
	quit  bool
}

func start(t *testing.T, model tea.Model) *terminal {
	term := &terminal{T: t, model: model}
	term.send(tea.WindowSizeMsg{Width: 140, Height: 40})
	term.do(model.Init())
	return term
}

func (t *terminal) do(cmd tea.Cmd) {
	if cmd == nil {
		return
	}
	switch msg := cmd().(type) {
	case tea.BatchMsg:
		for _, cmd := range msg {
			t.do(cmd)
		}
	case tea.QuitMsg:
		t.quit = true
	case beatMsg: // a test beats for itself
	default:
		t.send(msg)
	}
}

func (t *terminal) send(msg tea.Msg) {
	_, cmd := t.model.Update(msg)
	t.do(cmd)
}

var namedKeys = map[string]tea.KeyPressMsg{
	"space": {Code: tea.KeySpace, Text: " "}, "right": {Code: tea.KeyRight}, "left": {Code: tea.KeyLeft}, "down": {Code: tea.KeyDown},
	"enter": {Code: tea.KeyEnter}, "esc": {Code: tea.KeyEscape}, "tab": {Code: tea.KeyTab}, "end": {Code: tea.KeyEnd},
	"ctrl+f": {Code: 'f', Mod: tea.ModCtrl}, "f3": {Code: tea.KeyF3}, "shift+f3": {Code: tea.KeyF3, Mod: tea.ModShift},
}

// press takes the names of keys, and types any other word.
func (t *terminal) press(words ...string) *terminal {
	for _, word := range words {
		if key, named := namedKeys[word]; named {
			t.send(key)
			continue
		}
		for _, letter := range word {
			t.send(tea.KeyPressMsg{Code: letter, Text: string(letter)})
		}
	}
	return t
}

// shows takes a part that starts with ! as one that must be absent.
func (t *terminal) shows(parts ...string) {
	t.Helper()
	screen := ansi.Strip(t.model.View().Content)
	for _, part := range parts {
		if text, absent := strings.CutPrefix(part, "!"); strings.Contains(screen, text) == absent {
			t.Fatalf("want %q on\n%s", part, screen)
		}
	}
}

func source(name string) trace.Source {
	return trace.Source{Paths: []string{"../testdata/" + name}, Warn: func(error) {}}
}

func viewerOf(t *testing.T, mode Mode, events iter.Seq[trace.Event]) (*terminal, *Viewer) {
	v := NewViewer(t.Context(), ViewerOptions{
		Mode: mode, Delay: time.Nanosecond, Warnings: &Warnings{}, Events: func(context.Context) iter.Seq[trace.Event] { return events },
	})
	return start(t, v), v
}

func TestReplayKeys(t *testing.T) {
	term, v := viewerOf(t, Replay, source("a").Events)
	term.shows("playing", "1 event ")
	term.send(beatMsg(v.beat))
	term.shows("2 events", "won-by-a", "!guess(0)")
	awaited := beatMsg(v.beat)
	term.press("space").send(awaited)
	term.shows("paused", "2 events")
	term.press("n").shows("3 events", "print(guess(0)) -> too low", "Try the middle.")
	term.press("space", "right").shows("paused", "4 events", "guess(1)")
	term.press("r").shows("paused", "1 event ", "!guess")
	term.press("space").send(beatMsg(v.beat))
	term.shows("playing", "2 events")
	if term.press("q"); !term.quit {
		t.Error("q did not quit")
	}
}

func TestSearchGoesRoundFoldedRollouts(t *testing.T) {
	term, _ := viewerOf(t, Show, source("a").EventsByRollout)
	term.shows("end", "10 rollouts", "!sub-agent")
	term.press("ctrl+f", "EXHAUSTED").shows("search: EXHAUSTED")
	term.press("enter").shows("match 1 of 2", "budget of 2 steps")
	term.press("f3").shows("match 2 of 2", "budget of 10 steps")
	term.press("f3").shows("match 1 of 2")
	term.press("shift+f3").shows("match 2 of 2")
	term.press("ctrl+f", "lost", "enter").shows("match 1 of 1", "sub-agent")
	term.press("left", "left").shows("!sub-agent")
	term.press("right").shows("sub-agent")
	term.press("ctrl+f", "q(", "enter").shows("no match for q(")
	if term.quit {
		t.Error("typing q quit")
	}
}

func TestScreensFitAndHoldNoForeignEscapes(t *testing.T) {
	ours := regexp.MustCompile(`\x1b\[[0-9;]*m`)
	term, _ := viewerOf(t, Show, source("a").EventsByRollout)
	term.press("ctrl+f", "[/x]", "enter").shows(`[/x] \x1b]0;title\a\x1b[2J`)
	for _, size := range []tea.WindowSizeMsg{{Width: 1, Height: 1}, {Width: 7, Height: 3}, {Width: 40, Height: 12}, {Width: 100, Height: 2}, {Width: 200, Height: 60}} {
		term.send(size)
		for _, key := range []string{"f3", "tab", "end", "tab", "end"} {
			screen := ours.ReplaceAllString(term.press(key).model.View().Content, "")
			lines := strings.Split(screen, "\n")
			for _, line := range lines {
				if len(lines) != size.Height || ansi.StringWidth(line) > size.Width || strings.ContainsAny(line, "\x1b\a\u009b") {
					t.Fatalf("at %v: %q", size, screen)
				}
			}
		}
	}
}

func TestTailUnfoldsTheNewestRollout(t *testing.T) {
	term, _ := viewerOf(t, Tail, source("b").Events)
	term.shows("▾ only-b", "0 [+1] print(guess(0))")
}

func manyRollouts(yield func(trace.Event) bool) {
	for i := range maxRollouts + 5 {
		id := fmt.Sprintf("r%d.", i)
		created := trace.Event{Origin: trace.Origin{ID: id}, Type: trace.Created, TrajectoryID: trace.Text(id)}
		if created.Trajectory = (&trace.Trajectory{ID: created.TrajectoryID}); !yield(created) {
			return
		}
	}
}

func TestViewersHoldSoManyRollouts(t *testing.T) {
	tail, _ := viewerOf(t, Tail, manyRollouts)
	tail.shows("2000 rollouts", "5 older let go", "r2004.")
	show, _ := viewerOf(t, Show, manyRollouts)
	show.shows("2000 rollouts", "r0.", "space shows the next")
	show.press("space").shows(" 5 rollouts", "r2000.", "r2004.")
}

func TestBrowsingAComparison(t *testing.T) {
	c, err := analysis.Compare(t.Context(), analysis.Side{Label: "a", Source: source("a")}, analysis.Side{Label: "b", Source: source("b")}, analysis.Rule{})
	if err != nil {
		t.Fatal(err)
	}
	term := start(t, NewComparison(t.Context(), c, false, nil))
	term.shows("3  a_better", "1  b_better", "3  ties", "2  unmatched", "Success: ")
	term.press("down").shows("A, where 1/1 succeeded", "made it")
	term.press("e").shows("needs a model")
	term.press("o").shows("2 rollouts", "1 step  (A)", "1 step  (B)", "sub-agent", "!unmatched")
	term.press("q", "g").shows("both failed", "B failed: Timed out after <n> s")
	if term.quit {
		t.Error("leaving the viewer quit the browser")
	}
}

func TestAskingAModelFromTheErrors(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		fmt.Fprint(w, `{"choices": [{"message": {"content": "My view: {\"haste\": [0, 1]}"}}]}`)
	}))
	defer server.Close()
	r, err := analysis.Errors(t.Context(), analysis.Side{Source: source("a")}, analysis.ErrorOptions{})
	if err != nil {
		t.Fatal(err)
	}
	term := start(t, NewErrors(t.Context(), r, &analysis.Model{URL: server.URL, Cache: t.TempDir(), Passes: 1}))
	term.shows("2  Exhausted the budget of <n> steps")
	term.press("down", "e").shows("My view")
	term.press("L").shows("  haste", "!asking")
}
