package worker

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"
)

// toolsSource lets each test case be a Python expression. The evals are on lines 10 and 14.
const toolsSource = header + `import threading, ctypes, datetime, decimal, dataclasses, typing
seen = []
def until(name):
    while not os.path.exists(name): time.sleep(0.01)
def mark(name): open(name, "a").close()
@tool
def run(code: str, args: ToolArgs) -> typing.Any:
    """Evaluate on a thread."""
    return eval(code)
@tool
async def run_async(code: str) -> typing.Any:
    """Evaluate on the loop."""
    return eval(code)
@tool(timeout=0.5)
def hasty(code: str) -> typing.Any:
    """Evaluate briefly."""
    return eval(code)
@tool(timeout=0.5)
async def hasty_async(code: str) -> typing.Any:
    """Evaluate briefly."""
    return eval(code)
@tool
def add(a: int, b: int = 1) -> int:
    """Add."""
    return a + b
async def until_async(name):
    mark("waiting")
    while not os.path.exists(name): await asyncio.sleep(0.01)
def stubborn():
    while True:
        try: time.sleep(600)
        except BaseException: pass
`

func startTools(t testing.TB, source string, o Options) *Pool {
	t.Helper()
	o.Dir, o.ToolsFile = t.TempDir(), "tools.py"
	must(t, os.WriteFile(filepath.Join(o.Dir, o.ToolsFile), []byte(source), 0o666))
	return start(t, o)
}

func useTool(ctx context.Context, pool *Pool, name, code string) (string, error) {
	arguments, err := json.Marshal(map[string]string{"code": code})
	if err != nil {
		return "", err
	}
	result, err := pool.CallTool(ctx, ToolCall{Name: name, Arguments: arguments, Metadata: []byte(`{"row": 7}`)})
	return string(result), err
}

func wantResult(t testing.TB, pool *Pool, name, code, want string) {
	t.Helper()
	if got, err := useTool(t.Context(), pool, name, code); err != nil || got != want {
		t.Errorf("%s(%.80q) = %.80s, %v; want %.80s", name, code, got, err, want)
	}
}

func awaitFile(t *testing.T, pool *Pool, name string) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		if _, err := os.Stat(filepath.Join(pool.options.Dir, name)); err == nil {
			return
		}
	}
	t.Fatalf("%s was never written", name)
}

func TestToolsAreListedInOrder(t *testing.T) {
	tools := startTools(t, toolsSource, Options{}).Tools()
	if len(tools) != 5 || tools[0].Name != "run" || tools[2].Timeout != 0.5 {
		t.Fatalf("got %+v", tools)
	}
	if add := tools[4]; add.Description != "Add." || add.Position != "tools.py:23" || !strings.Contains(string(add.Parameters), `"required": ["a"]`) {
		t.Errorf("got %+v with %s", add, add.Parameters)
	}
}

func TestToolArguments(t *testing.T) {
	pool := startTools(t, toolsSource, Options{})
	for arguments, want := range map[string]string{
		`{"a": 2, "b": 3}`: "5",
		`{"a": "2"}`:       "3",
		`{}`:               "'a'",
		`{"a": 1, "c": 1}`: "'c'",
		`{"a": "two"}`:     "integer",
		`[1]`:              "object",
		`{"a":`:            "JSON",
		`{"a": ` + strings.Repeat("[", 5000) + strings.Repeat("]", 5000) + "}": "",
	} {
		result, err := pool.CallTool(t.Context(), ToolCall{Name: "add", Arguments: []byte(arguments)})
		if succeeds := want == "5" || want == "3"; !succeeds {
			wantError(t, err, want)
		} else if err != nil || string(result) != want {
			t.Errorf("add(%s) = %s, %v; want %s", arguments, result, err, want)
		}
	}
	_, err := useTool(t.Context(), pool, "plus", "")
	wantError(t, err, `there is no tool "plus"`)
}

func TestToolResults(t *testing.T) {
	pool := startTools(t, toolsSource, Options{})
	for code, want := range map[string]string{
		"{'b': 'é<', 'a': (1, None)}":     `{"b": "é<", "a": [1, null]}`,
		"args.metadata":                   `{"row": 7}`,
		"{10, 9}":                         `[9, 10]`,
		"{(1, 2): b'x', 3: float('nan')}": `{"(1, 2)": "x", "3": "nan"}`,
		"[datetime.date(2020, 1, 2), decimal.Decimal('1.50')]": `["2020-01-02", "1.50"]`,
		"dataclasses.make_dataclass('P', ['x'])(1)":            `{"x": 1}`,
		"'\\ud800'":                                 `"?"`,
		"asyncio.sleep(0, 5)":                       `5`,
		"os.system('echo {') or print('}')":         `null`,
		fmt.Sprintf("'é' * %d", MaxResultBytes/2-1): `"` + strings.Repeat("é", MaxResultBytes/2-1) + `"`,
	} {
		wantResult(t, pool, "run", code, want)
	}
}

func TestAFailingToolKeepsTheModulesState(t *testing.T) {
	pool := startTools(t, toolsSource, Options{})
	wantResult(t, pool, "run", "seen.append(1)", "null")
	for code, want := range map[string]string{
		"1 / 0":                                 "ZeroDivisionError: division by zero",
		"sys.exit(2)":                           "SystemExit: 2",
		"object()":                              "no form in JSON",
		"(x for x in [1])":                      "no form in JSON",
		"(a := [], a.append(a))":                "contains itself",
		fmt.Sprintf("'x' * %d", MaxResultBytes): "the limit is 4194304",
	} {
		for _, name := range []string{"run", "run_async"} {
			_, err := useTool(t.Context(), pool, name, code)
			wantError(t, err, want)
		}
	}
	_, err := useTool(t.Context(), pool, "hasty_async", "until_async('never')")
	wantError(t, err, "timed out after 500ms")
	_, err = useTool(t.Context(), pool, "run", "1 / 0")
	wantError(t, err, "tools.py:10: ")
	if failure, ok := errors.AsType[*Failure](err); !ok || failure.Text != "ZeroDivisionError: division by zero" {
		t.Errorf("the model would be shown %+v", failure)
	}
	wantResult(t, pool, "run_async", "seen", "[1]")
}

func TestToolCallsRunAllAtOnce(t *testing.T) {
	const calls = 256
	pool := startTools(t, toolsSource+fmt.Sprintf(`
barrier, everyone = threading.Barrier(%[1]d), asyncio.Event()
async def meet():
    seen.append(1)
    if len(seen) == %[1]d: everyone.set()
    return await everyone.wait()
`, calls), Options{})
	for _, test := range [][2]string{
		{"run", "barrier.wait() >= 0"},
		{"run_async", "meet()"},
		{"run_async", "asyncio.to_thread(lambda: barrier.wait() >= 0)"},
	} {
		var all sync.WaitGroup
		for range calls {
			all.Go(func() { wantResult(t, pool, test[0], test[1], "true") })
		}
		all.Wait()
	}
}

// The neighbours are under way before the trouble begins, and cannot finish until it has been reported.
func TestATroublesomeToolCostsOneCall(t *testing.T) {
	for name, test := range map[string]struct {
		tool, code, want string
		runs             string // how often each neighbour begins
	}{
		"sleeps":          {"hasty", "time.sleep(600)", "tools.py:18: timed out after 500ms", "1"},
		"spins":           {"hasty", "any(False for _ in iter(int, 1))", "timed out", "1"},
		"blocks the loop": {"hasty_async", "time.sleep(600)", "tools.py:22: timed out", "1"},
		"holds the GIL":   {"hasty", "ctypes.PyDLL(None).sleep(600)", "timed out", "2"},
		"crashes":         {"run", "ctypes.string_at(0)", "tools.py:10: the Python process ended (signal: segmentation", "2"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pool := startTools(t, toolsSource, Options{})
			var neighbours sync.WaitGroup
			neighbours.Go(func() {
				const code = "(os.system('printf x >> runs'), mark('begun'), until('over'), os.path.getsize('runs'))[-1]"
				wantResult(t, pool, "run", code, test.runs)
			})
			neighbours.Go(func() { wantResult(t, pool, "run_async", "seen.append(1) or until_async('over')", "null") })
			awaitFile(t, pool, "begun")
			awaitFile(t, pool, "waiting")
			_, err := useTool(t.Context(), pool, test.tool, test.code)
			wantError(t, err, test.want)
			wantResult(t, pool, "run", "mark('over') or seen", "[]") // in a new worker
			neighbours.Wait()
		})
	}
}

func TestCallsEscapeALoopThatIsBlockedForGood(t *testing.T) {
	t.Parallel()
	pool := startTools(t, toolsSource, Options{ToolTimeout: 3 * time.Second})
	var neighbour sync.WaitGroup
	neighbour.Go(func() { wantResult(t, pool, "run_async", "until_async('over')", "null") })
	awaitFile(t, pool, "waiting")
	_, err := useTool(t.Context(), pool, "hasty_async", "mark('over') or stubborn()")
	wantError(t, err, "timed out")
	neighbour.Wait()
}

func TestALeavingCallerDoesNotCostTheState(t *testing.T) {
	pool := startTools(t, toolsSource, Options{})
	ctx, cancel := context.WithCancel(t.Context())
	var caller sync.WaitGroup
	caller.Go(func() {
		if _, err := useTool(ctx, pool, "run", "seen.append(1) or mark('begun') or until('over')"); !errors.Is(err, context.Canceled) {
			t.Errorf("got %v", err)
		}
	})
	awaitFile(t, pool, "begun")
	cancel()
	caller.Wait()
	wantResult(t, pool, "run", "mark('over') or seen", "[1]")
}

// An operation is one turn of 256 episodes.
func BenchmarkToolsThatSleepOneSecond(b *testing.B) {
	for name, call := range map[string][2]string{"sync": {"run", "time.sleep(1)"}, "async": {"run_async", "asyncio.sleep(1)"}} {
		b.Run(name, func(b *testing.B) {
			pool := startTools(b, toolsSource, Options{})
			for b.Loop() {
				var turn sync.WaitGroup
				for range 256 {
					turn.Go(func() { wantResult(b, pool, call[0], call[1], "null") })
				}
				turn.Wait()
			}
		})
	}
}

func BenchmarkToolRoundTrip(b *testing.B) {
	pool := startTools(b, toolsSource, Options{})
	for b.Loop() {
		wantResult(b, pool, "run", "1", "1")
	}
}
