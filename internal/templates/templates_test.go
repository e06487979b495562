package templates

import (
	"errors"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"lockstep/internal/harness"
	"lockstep/internal/project"
	"lockstep/model/chat"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func initialise(t *testing.T, name string, o Options) *project.Project {
	t.Helper()
	dir := filepath.Join(t.TempDir(), "new", "project")
	_, err := Write(t.Context(), dir, name, o)
	must(t, err)
	p, err := project.Load(dir, project.Options{})
	must(t, err)
	return p
}

func TestEveryOfflineTemplateIsValidAndRepeatable(t *testing.T) {
	for _, name := range slices.DeleteFunc(Names(), func(name string) bool { return name == "gsm8k" }) {
		// A held-out prompt that is also trained on would be a notice.
		if p := initialise(t, name, Options{}); p.Notices != nil {
			t.Errorf("%s has notices: %q", name, p.Notices)
		}
		first, err := contents(t.Context(), name, Options{})
		must(t, err)
		second, err := contents(t.Context(), name, Options{})
		must(t, err)
		if !reflect.DeepEqual(first, second) {
			t.Errorf("%s differs from one time to the next", name)
		}
	}
}

func TestQuickstartHoldsRowsOut(t *testing.T) {
	if p := initialise(t, "quickstart", Options{}); p.Eval.Len() == 0 {
		t.Error("there are no held-out rows")
	}
}

func TestRewardsOfRLSingleRankReplies(t *testing.T) {
	p := initialise(t, "start", Options{})
	h, err := harness.Open(t.Context(), p, harness.Options{})
	must(t, err)
	defer func() { must(t, h.Close()) }()
	row, err := p.Train.Row(0)
	must(t, err)
	answer := strings.Trim(string(row.Metadata), `{"answer: }`)
	long := strings.Repeat("well ", 10) + answer
	for reply, want := range map[string]float64{answer: 3, long: 2.5, "0": 2, "No idea": 0} {
		episode := h.Start(row)
		if got := episode.Score(t.Context(), []chat.Message{{Role: "assistant", Content: reply}}); got.Total != want {
			t.Errorf("%q scores %v, want %v", reply, got, want)
		}
		episode.Close()
	}
}

func TestNoShopQuestionIsAskedTwiceInAnyWording(t *testing.T) {
	city := regexp.MustCompile(strings.ReplaceAll(shopCities, " ", "|"))
	item := regexp.MustCompile(strings.ReplaceAll(shopItems, " ", "|"))
	asked := map[shopQuestion]string{}
	for name, rows := range shopData() {
		for line := range strings.Lines(string(rows)) {
			question, _, _ := strings.Cut(line, "}") // the first message
			key := shopQuestion{city.FindString(question), item.FindString(question)}
			if earlier, found := asked[key]; found {
				t.Errorf("%v is in %s and in %s", key, earlier, name)
			}
			asked[key] = name
		}
	}
	if want := shopWarmupRows + shopTrainRows + shopDevRows + shopTestRows; len(asked) != want {
		t.Errorf("there are %d questions, want %d", len(asked), want)
	}
}

func TestAnyProjectNameStaysText(t *testing.T) {
	for _, name := range []string{"demo", "null", "1e3", `a: "b" # c`, "Zoë's"} {
		if got := initialise(t, "blank", Options{Name: name}).Config.Name; got != name {
			t.Errorf("got %q, want %q", got, name)
		}
	}
}

func TestNextQuotesTheFolder(t *testing.T) {
	want := []string{`lockstep run 'Zoë'\''s shop' --config warmup.yml`, `lockstep run 'Zoë'\''s shop' model.path=warmup`}
	if got := Next("rl-tools", "Zoë's shop"); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestNextStartsWithTheWarmupThatASmallModelNeeds(t *testing.T) {
	want := []string{"lockstep run demo --config warmup.yml", "lockstep run demo model.path=warmup"}
	if got := Next("number-search", "demo"); !slices.Equal(got, want) {
		t.Errorf("got %q", got)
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
		if _, err := Write(t.Context(), dir, "rl-single", Options{}); err == nil || !strings.Contains(err.Error(), "would overwrite "+path) {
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
	if _, err := Write(t.Context(), dir, "../files", Options{}); !errors.Is(err, ErrUnknown) {
		t.Errorf("got %v", err)
	}
	if _, err := os.Stat(dir); err == nil {
		t.Error("the folder was created")
	}
}
