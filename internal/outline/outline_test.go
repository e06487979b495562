package outline

import (
	"encoding/binary"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
)

const (
	head       = "from rnow.core import RewardArgs, ToolArgs, reward, tool\n"
	rewardTail = "(args: RewardArgs, messages: list) -> float:\n    return 1.0\n"
)

type files map[string]string

func write(t *testing.T, contents files) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range contents {
		path := filepath.Join(dir, name)
		if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func read(t *testing.T, contents files) *Outline {
	t.Helper()
	toolsFile := ""
	for _, name := range []string{"env.py", "tools.py"} {
		if _, found := contents[name]; found {
			toolsFile = name
		}
	}
	o, err := Read(t.Context(), "python3", write(t, contents), toolsFile)
	if err != nil {
		t.Fatal(err)
	}
	return o
}

// expect wants one problem for each prefix, in order.
func expect(t *testing.T, got []Problem, prefixes ...string) {
	t.Helper()
	if !slices.EqualFunc(got, prefixes, func(p Problem, prefix string) bool { return strings.HasPrefix(p.String(), prefix) }) {
		t.Errorf("got %q\nwant %q", got, prefixes)
	}
}

// Find returns the function of that name.
func (f Functions) Find(name string) (Function, bool) {
	i := slices.IndexFunc(f.List, func(function Function) bool { return function.Name == name })
	if i < 0 {
		return Function{}, false
	}
	return f.List[i], true
}

// Lacks reports whether it is safe to tell the user that there is no function of that name.
func (f Functions) Lacks(name string) bool {
	_, found := f.Find(name)
	return !found && f.Complete && !slices.Contains(f.Imported, name)
}

// Exact reports whether the tools are just those that a worker will report.
func (o *Outline) Exact() bool {
	return o.Tools.Complete && !slices.ContainsFunc(o.Tools.List, func(f Function) bool { return !f.Exact })
}

func names(f Functions) string {
	var list []string
	for _, function := range f.List {
		list = append(list, function.Name)
	}
	return strings.Join(list, " ")
}

func TestEveryProblemOfRewardsInOnePass(t *testing.T) {
	o := read(t, files{"rewards.py": head + `
@reward
def one(args: RewardArgs) -> float:
    return -1
@reward(gate=True, timeout=0)
def two(args, messages: dict) -> int:
    def length(): return 100
    if messages:
        return
    return (0.5 if args else
            7 if length() else True)
@reward
def stub(args: RewardArgs, messages: List) -> float:
    """To do."""
@reward
def stub` + rewardTail + `from rnow import reward`})
	expect(t, o.Problems,
		"rewards.py:4: reward one: it must take exactly two",
		"rewards.py:5: reward one: it returns -1,",
		"rewards.py:7: reward two: @reward has no option gate",
		"rewards.py:7: reward two: timeout is 0",
		"rewards.py:7: reward two: parameter args needs the type hint RewardArgs",
		"rewards.py:7: reward two: parameter messages must have the type hint list, not dict",
		"rewards.py:7: reward two: its result must have the type hint float, not int",
		"rewards.py:12: reward two: it returns 7,",
		"rewards.py:14: reward stub: the type hint of parameter messages cannot be evaluated: name 'List'",
		"rewards.py:14: reward stub: its body is empty",
		"rewards.py:19: rnow has no reward: import it from rnow.core")
	expect(t, o.Warnings, "rewards.py:10: reward two: it returns None", "rewards.py:17: reward stub replaces the one at rewards.py:14")
}

func TestASyntaxErrorLeavesTheOtherFileChecked(t *testing.T) {
	o := read(t, files{"rewards.py": "def f():\n    await g()\n", "tools.py": head + `
@tool
def bad(x, *rest, **more) -> tuple:
    return x
@tool("name")
def run(args: list[str]):
    "Run."
`})
	expect(t, o.Problems,
		"rewards.py:2: SyntaxError: 'await' outside",
		"tools.py:4: tool bad: it needs a docstring",
		"tools.py:4: tool bad: it cannot take *rest",
		"tools.py:4: tool bad: it cannot take **more",
		"tools.py:4: tool bad: parameter x needs a type hint",
		"tools.py:4: tool bad: its result must be JSON",
		"tools.py:7: tool run: @tool takes its options by name",
		"tools.py:7: tool run: its result needs a type hint")
	expect(t, o.Warnings, "tools.py:7: tool run: its body is empty", "tools.py:7: tool run: args gets a ToolArgs")
	if o.Rewards.Lacks("any") || !o.Tools.Lacks("any") {
		t.Errorf("only the file that parses has a known set of names: %+v", o)
	}
}

func TestEverySpellingOfTheDecorator(t *testing.T) {
	source := `import rnow.core, rnow.core as rc, rnow.core.reward as direct
from rnow import core
from rnow.models import *
try:
    from rnow.core.reward import reward as score
except ImportError:
    score = lambda f: f
LIMIT = 2.5
gate = score(precondition=True, sandbox=True, timeout=LIMIT)
def helper(tools):
    score = [core for core in tools]
    return score
`
	for i, decorator := range []string{"rnow.core.reward", "rc.reward()", "direct", "core.reward", "score", "gate"} {
		source += "@" + decorator + "\nasync def " + string(rune('a'+i)) + rewardTail
	}
	o := read(t, files{"rewards.py": source})
	expect(t, slices.Concat(o.Problems, o.Warnings))
	f, _ := o.Rewards.Find("f")
	if names(o.Rewards) != "a b c d e f" || !o.Rewards.Complete ||
		!f.Precondition || !f.Sandbox || f.Timeout != 2.5 || !f.Exact || f.Position != "rewards.py:29" {
		t.Errorf("got %+v", o.Rewards)
	}
	expect(t, read(t, files{"rewards.py": "@reward\ndef f" + rewardTail}).Problems, "rewards.py:1: reward is not defined")
}

func TestSchemasKeepTheirOrder(t *testing.T) {
	o := read(t, files{"kinds.py": "from typing import Literal\nWay = Literal['up', 'down']\n", "tools.py": head + `
import typing as t
from kinds import Way
@tool(timeout=2 * 60)
def move(args: ToolArgs, way: Way, by: "int | None" = None, *, at: list[t.Annotated[float, f()]]) -> dict:
    """ Move.

    Far. """
    return {}
`})
	const want = `{"type": "object", "properties": {"way": {"type": "string", "enum": ["up", "down"]}, ` +
		`"by": {"type": ["integer", "null"]}, "at": {"type": "array", "items": {"type": "number"}}}, ` +
		`"required": ["way", "at"], "additionalProperties": false}`
	move, _ := o.Tools.Find("move")
	if string(move.Parameters) != want || !strings.HasPrefix(move.Description, "Move.\n\n") || !o.Exact() {
		t.Errorf("got %s in %+v", move.Parameters, o)
	}
}

func TestAGuessIsNeitherExactNorAProblem(t *testing.T) {
	const body = ":\n    'Doc.'\n    return ''\n"
	for name, source := range map[string]string{
		"foreign hint":     "from lib import Id\n@tool\ndef f(x: list[Id['a b']]) -> Id" + body,
		"computed literal": "from typing import Literal\nA = ['a']\n@tool\ndef f(x: Literal[tuple(A)]) -> str" + body,
		"either hint":      "T = int\nif len(''):\n    T = str\n@tool\ndef f(x: T) -> str" + body,
		"computed option":  "import os\n@tool(sandbox=bool(os.getenv('X')))\ndef f() -> str" + body,
		"conditional":      "if len(''):\n  @tool\n  def f() -> str" + body,
		"wrapped":          "from lib import inject\n@tool\n@inject\ndef f(db) -> str" + body,
		"edited":           "@tool\ndef f() -> str" + body + "f._schema['title'] = 'x'\n",
	} {
		o := read(t, files{"tools.py": head + source})
		if names(o.Tools) != "f" || o.Exact() || len(o.Problems) > 0 {
			t.Errorf("%s: got %+v", name, o)
		}
	}
}

func TestNamesThatMayExistAreNotLacking(t *testing.T) {
	for name, source := range map[string]string{
		"call":         "for f in []:\n    reward(f)\n",
		"factory":      "def make():\n    @reward\n    def inner(reward): pass\n",
		"inner import": "def make():\n    from rnow.core import reward as r\n",
		"registry":     "from rnow import core\ncore.REWARD_REGISTRY['hidden'] = print\n",
		"installed":    "from lib import hidden\n",
		"star":         "from lib import *\n",
		"package":      "import graders.math\n",
		"exec":         "exec(open('more.txt').read())\n",
	} {
		o := read(t, files{"rewards.py": head + source, "graders/math.py": ""})
		if o.Rewards.Lacks("hidden") || len(o.Problems) > 0 {
			t.Errorf("%s: got %+v", name, o)
		}
	}
}

func TestSiblingsAreFollowedAndNothingRuns(t *testing.T) {
	mark := filepath.Join(t.TempDir(), "ran")
	touch := "open('" + mark + "', 'w')\n"
	dir := write(t, files{
		"rewards.py": touch + "import json\nfrom shared import *\n@reward\ndef own" + rewardTail,
		"shared.py":  touch + head + "import rewards\n@reward\ndef far" + strings.Replace(rewardTail, "1.0", "3", 1),
		"json.py":    touch,
	})
	t.Chdir(dir)
	t.Setenv("PYTHONPATH", dir)
	o, err := Read(t.Context(), "python3", ".", "")
	if err != nil {
		t.Fatal(err)
	}
	expect(t, o.Problems, "shared.py:6: reward far: it returns 3")
	if names(o.Rewards) != "far own" || !o.Rewards.Lacks("other") {
		t.Errorf("got %+v", o.Rewards)
	}
	if _, err := os.Stat(mark); err == nil {
		t.Error("the project's code ran")
	}
}

func TestHoweverTheFileWasSaved(t *testing.T) {
	source := head + "@tool\ndef f() -> str:\n    '''é\nx'''\n    return ''"
	windows := "\ufeff" + strings.ReplaceAll(source, "\n", "\r\n")
	wide, _ := binary.Append(nil, binary.LittleEndian, utf16.Encode([]rune(windows)))
	for _, saved := range []string{windows, string(wide), "# coding: latin-1\n" + strings.Replace(source, "é", "\xe9", 1)} {
		o := read(t, files{"env.py": saved})
		if f, _ := o.Tools.Find("f"); f.Description != "é\nx" || len(o.Problems) > 0 {
			t.Errorf("%q: got %+v", saved, o)
		}
	}
}

func TestUnreadableFilesAreProblems(t *testing.T) {
	for _, contents := range []files{
		{"rewards.py/inner": ""},
		{"rewards.py": "x = '\xff'"},
		{"rewards.py": "\x00"},
		{"rewards.py": strings.Repeat("#", 9<<20)},
		{"rewards.py": "x = " + strings.Repeat("(", 5000)},
	} {
		expect(t, read(t, contents).Problems, "rewards.py")
	}
}

func TestPythonIsNeededOnlyForPythonFiles(t *testing.T) {
	absent := filepath.Join(t.TempDir(), "python")
	if o, err := Read(t.Context(), absent, t.TempDir(), ""); err != nil || !o.Rewards.Lacks("x") || !o.Exact() {
		t.Errorf("got %+v, %v", o, err)
	}
	if _, err := Read(t.Context(), absent, write(t, files{"rewards.py": ""}), ""); err == nil || !strings.Contains(err.Error(), absent) {
		t.Errorf("got %v", err)
	}
}
