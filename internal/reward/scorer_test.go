package reward

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"lockstep/internal/project"
	"lockstep/model/chat"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one containing %q", err, want)
	}
}

func newProject(t *testing.T, files map[string]string, rows ...project.Row) *project.Project {
	t.Helper()
	p := &project.Project{Dir: t.TempDir(), Train: rows}
	for name, content := range files {
		must(t, os.WriteFile(filepath.Join(p.Dir, name), []byte(content), 0o666))
	}
	return p
}

func newRow(line int, metadata string, rewards ...string) project.Row {
	return project.Row{File: "train.jsonl", Line: line, Metadata: []byte(metadata), Rewards: rewards}
}

func open(t *testing.T, p *project.Project) *Scorer {
	t.Helper()
	s, err := Open(t.Context(), p, Options{})
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func TestScoresEqualThoseOfTheRnowPackage(t *testing.T) {
	p, err := project.Load("testdata/rnow", project.Options{})
	must(t, err)
	data, err := os.ReadFile(p.Config.Data.TrainFile)
	must(t, err)
	lines := strings.Split(string(data), "\n")
	s := open(t, p)
	for _, row := range p.Train {
		var stored struct{ Want Result }
		must(t, json.Unmarshal([]byte(lines[row.Line-1]), &stored))
		// The values are multiples of 2^-32, so their sum is exact in any order.
		if got := s.Score(t.Context(), row, row.Messages); !maps.Equal(got.Values, stored.Want.Values) || got.Total != stored.Want.Total {
			t.Errorf("%s: got %v, want %v", row.Position(), got, stored.Want)
		}
	}
}

func TestBuiltInRewardsNeedNoPython(t *testing.T) {
	t.Setenv("LOCKSTEP_PYTHON", "missing")
	row := newRow(1, `{"answer": 7}`, "exact_match", "final_number", "contains")
	messages := []chat.Message{{Role: "assistant", Content: "8"}, {Role: "assistant", Content: "It is 7."}, {Role: "user", Content: "9"}}
	got := open(t, newProject(t, nil, row)).Score(t.Context(), row, messages)
	if want := "{map[contains:1 exact_match:0 final_number:1] 2 []}"; fmt.Sprint(got) != want {
		t.Errorf("got %v, want %v", got, want)
	}
}

const functions = `from rnow.core import reward
@reward
def length(args, messages): return 0.25
@reward
def broken(args, messages): raise KeyError("x")
@reward(precondition=True)
def broken_gate(args, messages): return None
@reward(precondition=True)
def shut(args, messages): return 0
@reward(sandbox=True)
def boxed_in(args, messages): return 1
@reward
def secret(args, messages): return float(args.secrets["FROM_FILE"])
`

func TestTotals(t *testing.T) {
	s := open(t, newProject(t, map[string]string{"rewards.py": functions, ".env": "FROM_FILE=4"}, newRow(1, "{}", "length")))
	for names, want := range map[string]float64{
		"length exact_match": 1.25,
		"secret":             4,
		"length broken":      0.25,
		"broken":             math.NaN(),
		"length broken_gate": math.NaN(),
		"broken_gate shut":   0,
		"length shut":        0,
	} {
		row := newRow(3, `{"answer": "a"}`, strings.Fields(names)...)
		got := s.Score(t.Context(), row, []chat.Message{{Role: "assistant", Content: "a"}})
		if fmt.Sprint(got.Total) != fmt.Sprint(want) || len(got.Errors) != strings.Count(names, "broken") {
			t.Errorf("%s: got %v, want a total of %v", names, got, want)
		}
		if value, ran := got.Values["broken"]; ran {
			wantError(t, got.Errors[0], "reward broken on train.jsonl:3: ")
			wantError(t, got.Errors[0], "rewards.py:5: KeyError: 'x'")
			if !math.IsNaN(value) {
				t.Errorf("a failed reward is worth %v", value)
			}
		}
	}
}

func TestOpenReportsEveryRow(t *testing.T) {
	p := newProject(t, map[string]string{"rewards.py": functions}, newRow(1, "{}", "secrte", "boxed_in"), newRow(2, "{}", "contains"))
	p.Eval = []project.Row{newRow(3, "{}", "exact", "contains")}
	_, err := Open(t.Context(), p, Options{})
	wantError(t, err, `train.jsonl:1: reward "secrte" is neither built in nor marked @reward in rewards.py: did you mean secret?`)
	wantError(t, err, "train.jsonl:1: reward boxed_in (rewards.py:10) has sandbox=True")
	wantError(t, err, "train.jsonl:2: reward contains: the row needs an answer")
	wantError(t, err, "(also train.jsonl:3)")
	wantError(t, err, `train.jsonl:3: reward "exact"`)
}

func TestSecrets(t *testing.T) {
	dir := newProject(t, map[string]string{
		".env": "\uFEFF# note\r\nA=1\r\nexport B = \"two # words\" # note\r\nC='x=y'\r\nD=\r\nE=a#b # note\r\nF=file",
	}).Dir
	got, err := readSecrets(dir, []string{"F=env", "HOME=/", "MY_API_KEY=k=", "HF_HOME=h"})
	must(t, err)
	want := map[string]string{"A": "1", "B": "two # words", "C": "x=y", "D": "", "E": "a#b", "F": "env", "MY_API_KEY": "k=", "HF_HOME": "h"}
	if !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	_, err = readSecrets(newProject(t, map[string]string{".env": "A=1\nhunter2"}).Dir, nil)
	wantError(t, err, ".env:2: expected KEY=value on one line, or a comment")
}
