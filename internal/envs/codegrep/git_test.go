package codegrep

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/parquet-go/parquet-go"

	"lockstep/agent"
	"lockstep/internal/datafile"
	"lockstep/internal/envs"
)

func git(t *testing.T, dir string, arguments ...string) string {
	t.Helper()
	command := gitCommand(t.Context(), append([]string{"-C", dir, "-c", "user.name=test", "-c", "user.email=test@example.com"}, arguments...)...)
	command.Env = append(command.Env, "GIT_CONFIG_GLOBAL="+os.DevNull, "GIT_CONFIG_NOSYSTEM=1")
	output, err := command.Output()
	if err != nil {
		t.Fatal(explain(command, err))
	}
	return strings.TrimSpace(string(output))
}

func commit(t *testing.T, dir, message string, files map[string]string) string {
	t.Helper()
	for name, text := range files {
		path := filepath.Join(dir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o777))
		must(t, os.WriteFile(path, []byte(text), 0o666))
	}
	git(t, dir, "add", ".")
	git(t, dir, "commit", "--allow-empty", "-m", message)
	return git(t, dir, "rev-parse", "HEAD")
}

// newRepository makes owner/name in a new folder, with one commit. A file beside it holds the word hidden.
func newRepository(t *testing.T) (root, dir, first string) {
	t.Helper()
	root = t.TempDir()
	dir = filepath.Join(root, "owner", "name")
	must(t, os.MkdirAll(dir, 0o777))
	git(t, dir, "init", "--initial-branch=main")
	must(t, os.WriteFile(filepath.Join(root, "owner", "outside"), []byte("hidden"), 0o666))
	must(t, os.Symlink("../outside", filepath.Join(dir, "link")))
	return root, dir, commit(t, dir, "Begin", map[string]string{
		"src/a.go": "one\r\ntwo\r\n", "src/deep/b é.go": "two\n", "src.txt": "", ":odd": "three", "image": "two\x00",
		"long": strings.Repeat("x"+strings.Repeat("é", 500)+"\n", 100), "huge": strings.Repeat("two\n", 300_000),
	})
}

// ask returns what a function shows to a model.
func ask(t *testing.T, s agent.Session, name, arguments string) string {
	t.Helper()
	for _, f := range s.Offer().Functions {
		if f.Name == name {
			shown, err := f.Call(t.Context(), []byte(arguments))
			if err != nil {
				return "Error: " + err.Error()
			}
			return shown.(string)
		}
	}
	t.Fatal("there is no function", name)
	return ""
}

func TestTasksFromAHistory(t *testing.T) {
	_, dir, first := newRepository(t)
	second := commit(t, dir, "Count on\n\n:100644 is no status.", map[string]string{"src/a.go": "hidden", "src/deep/b é.go": "x", "new": "hidden"})
	commit(t, dir, "Only add", map[string]string{"added": "x"})
	commit(t, dir, "Do nothing", nil)
	commit(t, dir, "Update src/a.go", map[string]string{"src/a.go": "y"})
	before := commit(t, dir, "Touch too much", map[string]string{"src/a.go": "z", "new": "z", "added": "z"})
	git(t, dir, "switch", "-c", "side")
	git(t, dir, "mv", "--", "added", "moved")
	last := commit(t, dir, "Move it", map[string]string{":odd": "four"})
	git(t, dir, "switch", "main")
	git(t, dir, "merge", "--no-ff", "-m", "Merge", "side")
	git(t, dir, "config", "color.ui", "always")
	t.Setenv("GIT_DIR", t.TempDir())

	train, heldOut, err := open(t, dir, `{"repo": ".", "max_files": 2}`).Tasks(t.Context())
	must(t, err)
	var got string
	for _, task := range append(heldOut, train...) {
		got += fmt.Sprintf("%q %s\n", task.Goal, task.Misc)
	}
	want := fmt.Sprintf(`"Move it" {"instance_id":"codegrep.%.12s","base_commit":%q,"target":[":odd","added"]}
"Count on\n\n:100644 is no status." {"instance_id":"codegrep.%.12s","base_commit":%q,"target":["src/a.go","src/deep/b é.go"]}
`, last, before, second, first)
	if got != want || len(heldOut) != 1 {
		t.Fatalf("got\n%swant\n%s", got, want)
	}
	if train, _, err := open(t, dir, `{"repo": ".", "max_tasks": 1}`).Tasks(t.Context()); err != nil || len(train) != 1 {
		t.Errorf("max_tasks 1 gives %v, %v", train, err)
	}

	s, err := open(t, dir, `{"repo": "."}`).Reset(t.Context(), train[0])
	must(t, err)
	for _, c := range [][3]string{
		{"list_files", `{}`, ":odd\nhuge\nimage\nlink\nlong\nsrc.txt\nsrc/"},
		{"list_files", `{"path": "./src/"}`, "src/a.go\nsrc/deep/"},
		{"list_files", `{"path": "src", "recursive": true, "start": 2}`, "src/deep/b é.go"},
		{"list_files", `{"path": "src/a.go"}`, "src/a.go"},
		{"search", `{"pattern": "^t.o$"}`, "src/a.go:2: two\nsrc/deep/b é.go:1: two"},
		{"search", `{"pattern": "two", "path": "src/deep"}`, "src/deep/b é.go:1: two"},
		{"search", `{"pattern": "hidden|Count on"}`, "(nothing)"},
		{"search", `{"pattern": "--all"}`, "(nothing)"},
		{"read_file", `{"path": "src/a.go", "lines": 1}`, "1: one\n(more with start=2)"},
		{"read_file", `{"path": "src/a.go", "start": 9}`, "(the last is number 2)"},
		{"read_file", `{"path": "src.txt"}`, "(nothing)"},
		{"read_file", `{"path": "link"}`, "1: ../outside"},
		{"read_file", `{"path": "image"}`, "(not a text file)"},
	} {
		if got := ask(t, s, c[0], c[1]); got != c[2] {
			t.Errorf("%s(%s) shows %q, want %q", c[0], c[1], got, c[2])
		}
	}
	for _, path := range []string{"new", "..", "../outside", filepath.Join(dir, "new"), ".git", ".git/HEAD", "main:new", "*", "sr"} {
		for _, name := range []string{"list_files", "search", "read_file"} {
			if got := ask(t, s, name, fmt.Sprintf(`{"pattern": ".", "path": %q}`, path)); !strings.HasPrefix(got, "Error: the repository has no") {
				t.Errorf("%s of %s shows %q", name, path, got)
			}
		}
	}
	for _, c := range [][2]string{{"search", `{"pattern": "("}`}, {"read_file", `{"path": "huge"}`}, {"read_file", `{"path": "long", "start": 0}`}} {
		if got := ask(t, s, c[0], c[1]); !strings.HasPrefix(got, "Error: ") {
			t.Errorf("%s(%s) shows %q", c[0], c[1], got)
		}
	}
	for _, name := range []string{"search", "read_file"} {
		if got := ask(t, s, name, `{"pattern": "x", "path": "long", "lines": 9999}`); len(got) > 6000 || !strings.HasSuffix(got, "(more with start=20)") {
			t.Errorf("%s shows %d bytes: %s", name, len(got), got)
		}
	}
}

func rowFor(repo, commit, target string) []byte {
	return fmt.Appendf(nil, `{"instance_id": "i-1", "repo": %q, "base_commit": %q, "problem_statement": "Fix it.", "target": %s}`, repo, commit, target)
}

// throughParquet returns a row as it is read from a table whose target is a list of lists.
func throughParquet(t *testing.T, commit string) (row []byte) {
	t.Helper()
	type columns struct {
		ID        string     `parquet:"instance_id"`
		Repo      string     `parquet:"repo"`
		Commit    string     `parquet:"base_commit"`
		Statement string     `parquet:"problem_statement"`
		Target    [][]string `parquet:"target,list"`
	}
	path := filepath.Join(t.TempDir(), "rows.parquet")
	must(t, parquet.WriteFile(path, []columns{{"i-1", "owner/name", commit, "Fix it.", [][]string{{"src/a.go", "f"}}}}))
	table, err := datafile.Open(path)
	must(t, err)
	for record, err := range table.Records() {
		must(t, err)
		row = record.JSON
	}
	must(t, table.Close())
	return row
}

func TestRows(t *testing.T) {
	root, _, first := newRepository(t)
	p := open(t, root, `{"repos": "."}`)
	for _, row := range [][]byte{
		rowFor("owner/name", first, `"[('src/a.go', None, 'f'), ('src/a.go', 'C', 'g')]"`),
		rowFor("owner/name", first[:8], `[["src/a.go", null]]`),
		throughParquet(t, first),
		fmt.Appendf(nil, `{"goal": "", "misc": %s}`, rowFor("owner/name", first, `["src/a.go"]`)),
	} {
		task, err := p.ReadTask(row)
		must(t, err)
		s, err := p.Reset(t.Context(), task)
		must(t, err)
		outcome, err := s.Step(t.Context(), agent.Action{Finished: true, Message: "src/a.go"})
		if err != nil || outcome.Rewards["success"] != 1 || task.ID != "i-1" || task.Goal != "Fix it." || task.MaxSteps != 15 {
			t.Errorf("%s gives %+v, and %v, %v", row, task, outcome, err)
		}
	}
	for row, want := range map[string]string{
		string(rowFor("../owner/name", first, `["a"]`)): "write it as owner/name",
		string(rowFor("owner/..", first, `["a"]`)):      "write it as owner/name",
		string(rowFor(root, first, `["a"]`)):            "write it as owner/name",
		string(rowFor("--help", first, `["a"]`)):        "write it as owner/name",
		string(rowFor("owner/name", "--all", `["a"]`)):  "hex digits",
		string(rowFor("owner/name", "main", `["a"]`)):   "hex digits",
		string(rowFor("owner/name", first, `"[]"`)):     "one or more paths",
		string(rowFor("owner/name", first, `["../a"]`)): "from the repository's top",
		string(rowFor("owner/absent", first, `["a"]`)):  "there is no clone of owner/absent",
		string(rowFor("", first, `["a"]`)):              "repository is not known",
	} {
		if _, err := p.ReadTask([]byte(row)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %s", row, err, want)
		}
	}
	task, err := p.ReadTask(rowFor("owner/name", strings.Repeat("1", 40), `["a"]`))
	must(t, err)
	if _, err := p.Reset(t.Context(), task); !strings.Contains(fmt.Sprint(err), "cannot list commit 1111") {
		t.Errorf("a commit that is not there gives %v", err)
	}
}

func TestOnlyCloneFromFetches(t *testing.T) {
	source, dir, first := newRepository(t)
	row := rowFor("owner/name", first, `["src/a.go"]`)
	reset := func(o envs.Options) error {
		p, err := Open(t.Context(), o)
		must(t, err)
		defer func() { must(t, p.Close()) }()
		task, err := p.ReadTask(row)
		must(t, err)
		_, err = p.Reset(t.Context(), task)
		return err
	}
	o := envs.Options{Dir: t.TempDir(), Settings: fmt.Appendf(nil, `{"repos": "clones", "clone_from": %q}`, source), Static: true}
	err := reset(o)
	if made, _ := os.ReadDir(o.Dir); err == nil || len(made) > 0 {
		t.Errorf("a static check gives %v, and makes %v", err, made)
	}
	o.Static = false
	must(t, reset(o))
	must(t, reset(envs.Options{Dir: o.Dir, Settings: []byte(`{"repos": "clones"}`)}))

	git(t, dir, "config", "uploadpack.allowFilter", "true")
	git(t, o.Dir, "clone", "--bare", "--filter=blob:none", "file://"+dir, "partial")
	if err := reset(envs.Options{Dir: o.Dir, Settings: []byte(`{"repo": "partial"}`)}); err == nil {
		t.Error("a partial clone fetched its files")
	}
}

func TestWrongOptions(t *testing.T) {
	_, dir, _ := newRepository(t)
	for settings, want := range map[string]string{
		`{"held_out": 1}`:     "env.options.held_out is 1",
		`{"clone_from": "x"}`: "needs env.options.repos",
		`{"repos": ".", "clone_from": "https://token@localhost"}`: "credential helper",
		`{"repos": ".", "clone_from": "ssh://git@localhost"}`:     "data.train_file",
		`{"repos": "."}`:                      "data.train_file",
		`{"repo": "src"}`:                     "must be the top folder",
		`{"repo": ".", "revision": "--all"}`:  "name a branch",
		`{"repo": ".", "revision": "absent"}`: "that has env.options.revision",
		`{"repo": "."}`:                       "has no commit to make a task of",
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
