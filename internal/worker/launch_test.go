package worker

import (
	"bytes"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

// elsewhere stands in for a sandbox: another folder and environment, and only the standard streams.
func elsewhere(dir string, launches *int) Launcher {
	return func(argv ...string) *exec.Cmd {
		*launches++
		cmd := exec.Command(argv[0], argv[1:]...)
		cmd.Dir, cmd.Env = dir, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + os.Getenv("HOME")}
		return cmd
	}
}

const boxedTools = `"""Needs a module and a file that only the project's folder has."""
from __future__ import annotations
import os, helper, time, typing
from rnow.core import tool
CLIENT = helper.VALUE
DATA = open("helper.py").read()
try:
    import not_installed as optional
except ImportError:
    optional = "fallback"
@tool(sandbox=True)
def run(code: str) -> typing.Any:
    """Evaluate."""
    return eval(code)
@tool
def outside() -> int:
    """Use the helper."""
    return CLIENT
`

func startBoxed(t testing.TB, output *bytes.Buffer) *Pool {
	t.Helper()
	dir := t.TempDir()
	for name, text := range map[string]string{
		File:        strings.Replace(evaluate, "@reward", "@reward(sandbox=True)", 1),
		"env.py":    boxedTools,
		"helper.py": "VALUE = 7",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o666))
	}
	return start(t, Options{Dir: dir, ToolsFile: "env.py", Output: output, Secrets: map[string]string{"LEVEL": "3"}})
}

func TestSandboxedFunctionsShareAFolder(t *testing.T) {
	var output bytes.Buffer
	host := startBoxed(t, &output)
	_, err := useTool(t.Context(), host, "run", "1")
	wantError(t, err, "runs only in a sandbox")
	_, err = callWith(t.Context(), host, "evaluate", "1")
	wantError(t, err, "runs only in a sandbox")
	for range 2 {
		launches := 0
		inside := host.Sandboxed(elsewhere(t.TempDir(), &launches), "python3")
		t.Cleanup(inside.Close)
		wantResult(t, inside, "run", "[os.listdir(), optional, time.sleep(0), os.environ['LEVEL']]", `[[], "fallback", null, "3"]`)
		wantResult(t, inside, "run", "open('solution.py', 'w').write('VALUE = 42')", "10")
		wantResult(t, inside, "run", "open('fractions.py', 'w').write('1 / 0')", "5")
		_, err = useTool(t.Context(), inside, "run", "CLIENT")
		wantError(t, err, "env.py:14: NameError: name 'CLIENT' is not defined (skipped in the sandbox: env.py:3: ModuleNotFoundError")
		if launches != 1 {
			t.Errorf("the tools took %d launches", launches)
		}
		_, err = useTool(t.Context(), inside, "run", "os._exit(4)")
		wantError(t, err, "exit status 4")
		wantResult(t, inside, "run", "os.system('echo printed')", "0")
		wantScore(t, inside, "evaluate", "__import__('solution').VALUE + __import__('fractions').Fraction(args.secrets['LEVEL'])", 45)
		inside.Close()
	}
	host.Close()
	if text := output.String(); strings.Count(text, "No module named 'helper'") != 1 || strings.Count(text, "printed") != 2 {
		t.Errorf("the output is %q", text)
	}
}

func TestOnlyAFileThatIsAllSandboxedMayLackPackagesHere(t *testing.T) {
	source := strings.Replace(boxedTools, "@tool\n", "@tool(sandbox=True)\n", 1)
	pool := startTools(t, source, Options{})
	if len(pool.Tools()) != 2 {
		t.Errorf("got %+v", pool.Tools())
	}
	must(t, os.WriteFile(filepath.Join(pool.options.Dir, "tools.py"), []byte(boxedTools), 0o666))
	_, err := Start(t.Context(), Options{Dir: pool.options.Dir, ToolsFile: "tools.py"})
	wantError(t, err, "tools.py:3: ModuleNotFoundError")
}

func TestAKeyThatOnlyTheOtherFunctionsNeedMayBeMissingInside(t *testing.T) {
	t.Setenv("SEARCH_API_KEY", "key")
	const source = header + `KEY = os.environ["SEARCH_API_KEY"]
@tool(sandbox=True)
def run(code: str) -> int:
    """Evaluate."""
    return eval(code)
@tool
def search() -> str:
    """Use the key."""
    return KEY
`
	var output bytes.Buffer
	host := startTools(t, source, Options{Output: &output})
	inside := host.Sandboxed(elsewhere(t.TempDir(), new(int)), "python3")
	wantResult(t, inside, "run", "1", "1")
	inside.Close()
	host.Close()
	if text := output.String(); !strings.Contains(text, "skipped in the sandbox: tools.py:2: KeyError: 'SEARCH_API_KEY'") {
		t.Errorf("the output is %q", text)
	}
}

func TestASandboxWithoutPython(t *testing.T) {
	inside := startBoxed(t, new(bytes.Buffer)).Sandboxed(func(argv ...string) *exec.Cmd {
		return exec.Command("sh", append([]string{"-c", `exec "$@"`, "sh"}, argv...)...)
	}, "absent-python")
	defer inside.Close()
	_, err := useTool(t.Context(), inside, "run", "1")
	wantError(t, err, "not found (the sandbox needs Python 3.9 or later as absent-python)")
	if !errors.Is(err, ErrUnavailable) {
		t.Errorf("%v is not ErrUnavailable", err)
	}
}

// The time is the worker's own, without that of a sandbox around it.
func BenchmarkFirstSandboxedCall(b *testing.B) {
	host := startBoxed(b, new(bytes.Buffer))
	python, err := exec.Command("python3", "-c", "import sys; print(sys.executable, end='')").Output()
	must(b, err)
	for dir := b.TempDir(); b.Loop(); {
		inside := host.Sandboxed(elsewhere(dir, new(int)), string(python))
		wantResult(b, inside, "run", "1", "1")
		inside.Close()
	}
}
