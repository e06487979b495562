package trace

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/metrics"
	"lockstep/internal/runlog/runlogtest"
)

func news(w *watch) []Event { return slices.Collect(eventsOf(w.poll)) }

func expectNews(t *testing.T, w *watch, want string) {
	t.Helper()
	if got := codes(news(w)); got != want {
		t.Fatalf("got %q, want %q", got, want)
	}
}

func appendText(t *testing.T, path, text string) {
	t.Helper()
	earlier, err := os.ReadFile(path)
	check(t, err)
	write(t, path, string(earlier)+text)
}

func TestFollowingAFolder(t *testing.T) {
	dir := t.TempDir()
	w := &watch{Source: sound(t), path: dir}
	expectNews(t, w, "")
	second := stepLine("b", 2)
	path := write(t, filepath.Join(dir, "1.jsonl"), stepLine("a", 1)+second[:20])
	expectNews(t, w, "a")
	expectNews(t, w, "")
	appendText(t, path, second[20:len(second)-1])
	expectNews(t, w, "b")
	appendText(t, path, "\n"+stepLine("c", 3))
	write(t, filepath.Join(dir, "2.jsonl"), stepLine("new", 4))
	expectNews(t, w, "c new")
	write(t, path, strings.Repeat(stepLine("again", 5), 4))
	expectNews(t, w, "again again again again")
}

func TestFollowingARunsEvents(t *testing.T) {
	run := t.TempDir()
	write(t, eventFile(run, "train", 0), stepLine("old", 1))
	write(t, eventFile(run, "train", 1), stepLine("a", 1))
	w := &watch{Source: sound(t), path: run}
	w.Steps = LastStep
	expectNews(t, w, "a")
	for folder := 2; folder < 42; folder++ {
		write(t, eventFile(run, "train", folder), stepLine("x", 1))
	}
	expectNews(t, w, strings.TrimSpace(strings.Repeat("x ", 40)))
	if len(w.files) != watchedSteps {
		t.Errorf("%d files are still watched", len(w.files))
	}
	appendText(t, eventFile(run, "train", 39), stepLine("late", 2))
	expectNews(t, w, "late")

	for folder := 5; folder < 42; folder++ { // as resuming does
		check(t, os.RemoveAll(filepath.Dir(filepath.Dir(eventFile(run, "train", folder)))))
	}
	write(t, eventFile(run, "train", 5), stepLine("resumed", 3))
	expectNews(t, w, "resumed")
}

func TestFollowingARunsLog(t *testing.T) {
	run := runlogtest.New(t, filepath.Join(t.TempDir(), "run"), runlogtest.Options{Planned: 9, Groups: 1, GroupSize: 1})
	w := &watch{Source: sound(t), path: run.Dir}
	w.Steps = stepsFlag(t, "2-4")
	expect := func(want ...string) {
		t.Helper()
		var got []string
		for r := range w.poll {
			got = append(got, strings.TrimSuffix(r.whole.Place, ", group 0"))
		}
		if !slices.Equal(got, want) {
			t.Fatalf("got %q, want %q", got, want)
		}
	}
	expect()
	run.Append(2)
	expect("step 2")
	path := run.Path(metrics.EpisodesFile)
	atTwo, err := os.ReadFile(path)
	check(t, err)
	run.Append(3)
	expect("step 3", "step 4")
	write(t, path, string(atTwo)+`{"step": 3, "gro`)
	expect("step 2")
	appendText(t, path, `up": 0, "row": "r"}`+"\n")
	expect("step 3")
}
