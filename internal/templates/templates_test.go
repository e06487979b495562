package templates

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"

	"lockstep/internal/project"
	"lockstep/internal/reward"
	"lockstep/model/chat"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func initialise(t *testing.T, name string) (*project.Project, *reward.Scorer) {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "new", "project")
	_, err := Write(dir, name)
	must(t, err)
	p, err := project.Load(dir, project.Options{})
	must(t, err)
	scorer, err := reward.Open(t.Context(), p, reward.Options{})
	must(t, err)
	t.Cleanup(func() { must(t, scorer.Close()) })
	return p, scorer
}

func TestEveryTemplateIsValidAndRepeatable(t *testing.T) {
	for _, name := range Names() {
		// A held-out prompt that is also trained on would be a notice.
		if p, _ := initialise(t, name); p.Notices != nil {
			t.Errorf("%s has notices: %q", name, p.Notices)
		}
		first, err := contents(name)
		must(t, err)
		second, err := contents(name)
		must(t, err)
		if !reflect.DeepEqual(first, second) {
			t.Errorf("%s differs from one time to the next", name)
		}
	}
}

func TestQuickstartHoldsRowsOut(t *testing.T) {
	if p, _ := initialise(t, "quickstart"); len(p.Eval) == 0 {
		t.Error("there are no held-out rows")
	}
}

func TestRewardsOfRLSingleRankReplies(t *testing.T) {
	p, scorer := initialise(t, "rl-single")
	row := p.Train[0]
	answer := strings.Trim(string(row.Metadata), `{"answer: }`)
	for reply, want := range map[string]float64{answer: 2.25, "Surely " + answer: 2.125, "0": 1.25, "No idea": 0} {
		if got := scorer.Score(t.Context(), row, []chat.Message{{Role: "assistant", Content: reply}}); got.Total != want {
			t.Errorf("%q scores %v, want %v", reply, got, want)
		}
	}
}

func TestNothingIsWrittenWhenAFileIsInTheWay(t *testing.T) {
	for kind, occupy := range map[string]func(string) error{
		"file":        func(path string) error { return os.WriteFile(path, []byte("mine"), 0o666) },
		"broken link": func(path string) error { return os.Symlink("elsewhere", path) },
	} {
		dir := t.TempDir()
		path := filepath.Join(dir, "train.jsonl")
		must(t, occupy(path))
		if _, err := Write(dir, "rl-single"); err == nil || !strings.Contains(err.Error(), "would overwrite "+path) {
			t.Errorf("%s: got %v", kind, err)
		}
		if entries, err := os.ReadDir(dir); err != nil || len(entries) != 1 {
			t.Errorf("%s: the folder now holds %v (%v)", kind, entries, err)
		}
		if content, err := os.ReadFile(path); kind == "file" && string(content) != "mine" {
			t.Errorf("the file now holds %q (%v)", content, err)
		}
	}
}

func TestUnknownTemplateCreatesNothing(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "new")
	if _, err := Write(dir, "../files"); !errors.Is(err, ErrUnknown) {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("the folder was created")
	}
}
