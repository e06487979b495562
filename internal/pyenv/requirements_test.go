package pyenv

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one containing %q", err, want)
		}
	}
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	path := filepath.Join(dir, name)
	must(t, os.MkdirAll(filepath.Dir(path), 0o777))
	must(t, os.WriteFile(path, []byte(text), 0o777))
}

// newProject also gives the test a cache of its own.
func newProject(t *testing.T, requirements string) string {
	t.Helper()
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	t.Setenv("LOCKSTEP_PYTHON", "")
	dir := filepath.Join(t.TempDir(), "my projé")
	write(t, dir, File, requirements)
	return dir
}

func TestCheckNamesEveryBadLine(t *testing.T) {
	good := []string{
		"requests", "math-verify==0.5.0  # pinned", "A.b_c[x, y] >= 1.0, <2.*", "a (>=1)", "a~=1.2rc1", "a===odd",
		`a; python_version < "3.12" and (os_name == 'posix' or "x" not in sys_platform)`,
		"a @ https://example.test/a.zip#sha256=00", "git+https://example.test/a.git@main#egg=a",
		"a==1 --hash=sha256:00", "-i https://example.test/simple", "--extra-index-url=https://${HOST}/simple",
		"--pre", "-e .", "./sub[extra]", "-r sub/more.txt", "-c sub/pins.txt", "a==\\\n1",
	}
	bad := []string{
		"requests=2.0", "two words", "a==", "a>=one", "a[x", "a; nonsense", "pip install a", "--upgrade", "-i",
		"-r absent.txt", "./absent.whl", "absent-1.0-py3-none-any.whl", "--index https://me:hunter2@example.test", "a\x1b[2J",
	}
	dir := newProject(t, strings.Join(append(bad, good...), "\n"))
	write(t, dir, "sub/more.txt", "-r ../requirements.txt\n\nb=1")
	write(t, dir, "sub/pins.txt", "a<9")
	status, err := Check(t.Context(), dir)
	wantError(t, err, "more.txt:3: ")
	for i := range bad {
		wantError(t, err, fmt.Sprintf("%s:%d: ", File, i+1))
	}
	if text := fmt.Sprint(err); strings.Count(text, "\n") != len(bad) || strings.Contains(text, "hunter2") || strings.Contains(text, "\x1b") {
		t.Errorf("got %q", text)
	}
	if status.Python == "" {
		t.Error("the other checks would have no Python")
	}
}

func TestNothingToInstallNeedsNoEnvironment(t *testing.T) {
	for _, text := range []string{"", "# none yet\n\n", "rnow", "RNow[test]>=0.4 # the client\n--pre\n"} {
		dir := newProject(t, text)
		want, err := FindPython(dir)
		must(t, err)
		if got, err := Prepare(t.Context(), dir, nil); err != nil || got != want {
			t.Errorf("%q: got %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestWhatChangesTheEnvironment(t *testing.T) {
	dir := newProject(t, "")
	place := func(text string) string {
		write(t, dir, File, text)
		_, e, err := plan(t.Context(), dir)
		must(t, err)
		return e.dir
	}
	first := place("a==1\nb\n")
	utf16 := "\xff\xfe" + strings.Join(strings.Split("a==1\r\nb", ""), "\x00") + "\x00"
	for _, same := range []string{"\uFEFF# why\r\na==1 # pinned\r\nrnow\r\n\r\nb", utf16} {
		if place(same) != first {
			t.Errorf("%q needs another environment", same)
		}
	}
	if place("a==2\nb\n") == first {
		t.Error("another version shares the environment")
	}
	for text, file := range map[string]string{"-r more.txt": "more.txt", "a\n-c pins.txt": "pins.txt", "./a.whl": "a.whl"} {
		write(t, dir, file, "a==1")
		before := place(text)
		write(t, dir, file, "a==2")
		if place(text) == before {
			t.Errorf("a change to %s goes unnoticed", file)
		}
	}
}

func TestPrecedenceOfInterpreters(t *testing.T) {
	dir := newProject(t, "a")
	t.Setenv("PATH", dir)
	_, err := FindPython(dir)
	wantError(t, err, "put python3 on PATH, make a .venv in the project, or set LOCKSTEP_PYTHON")
	write(t, dir, "python3", "#!/bin/sh\necho too old >&2; exit 1")
	_, err = Prepare(t.Context(), dir, nil)
	wantError(t, err, "must be Python 3.9 or later", "too old")
	for _, name := range []string{".venv/bin/python", "chosen"} {
		write(t, dir, name, "#!/bin/sh")
		if name == "chosen" {
			t.Setenv("LOCKSTEP_PYTHON", name)
		}
		if got, err := Prepare(t.Context(), dir, nil); err != nil || got != filepath.Join(dir, name) {
			t.Errorf("got %q, %v; want %s", got, err, name)
		}
		if status, err := Check(t.Context(), dir); err != nil || status.Pending || !strings.Contains(status.Notice, "used as it is") {
			t.Errorf("got %+v, %v", status, err)
		}
	}
	t.Setenv("LOCKSTEP_PYTHON", "missing")
	_, err = FindPython(dir)
	wantError(t, err, "LOCKSTEP_PYTHON must name")
}
