package interpreter

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"lockstep/internal/pyenv"
	"lockstep/internal/sandbox"
)

var functions = []Function{
	{Name: "echo", Doc: "Returns its arguments.", Params: []Param{{Name: "a"}, {Name: "b", Default: json.RawMessage(`2`)}}},
	{Name: "fail"},
	{Name: "stop"},
	{Name: "later", Params: []Param{{Name: "a"}}, Async: true},
}

// recorder is a host that ends the latest call first.
type recorder struct {
	log     []string
	begun   []int
	results []json.RawMessage
	stop    func()
}

func (r *recorder) Call(_ context.Context, name string, arguments json.RawMessage) (json.RawMessage, error) {
	r.log = append(r.log, name+string(arguments))
	switch name {
	case "fail":
		return nil, errors.New("it failed")
	case "stop":
		r.stop()
	}
	return arguments, nil
}

func (r *recorder) Begin(_ context.Context, id int, name string, arguments json.RawMessage) {
	r.log, r.begun, r.results = append(r.log, name+string(arguments)), append(r.begun, id), append(r.results, arguments)
}

func (r *recorder) Await(context.Context) (int, json.RawMessage, error) {
	last := len(r.begun) - 1
	id, result := r.begun[last], r.results[last]
	r.log, r.begun, r.results = append(r.log, "await"), r.begun[:last], r.results[:last]
	if string(result) == `{"a": "bad"}` {
		return id, nil, errors.New("it failed later")
	}
	return id, result, nil
}

func choose(backend string) (*sandbox.Provider, error) {
	python, err := pyenv.FindPython(".")
	if err != nil {
		return nil, err
	}
	return sandbox.Choose(context.Background(), sandbox.Options{Backend: backend, Memory: 128 << 20, Python: python}, "")
}

var confined = sync.OnceValues(func() (*sandbox.Provider, error) { return choose(sandbox.Bubblewrap) })

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func startIn(t testing.TB, p *sandbox.Provider, seed uint64) *Interpreter {
	t.Helper()
	box, err := p.Open(t.Context(), nil)
	must(t, err)
	t.Cleanup(func() { must(t, box.Close()) })
	i, err := Start(t.Context(), box, functions, seed)
	must(t, err)
	t.Cleanup(i.Close)
	return i
}

func start(t testing.TB, seed uint64) *Interpreter {
	t.Helper()
	p, err := confined()
	must(t, err)
	return startIn(t, p, seed)
}

func run(t testing.TB, i *Interpreter, code string) Result {
	t.Helper()
	r, err := i.Run(t.Context(), code, &recorder{})
	must(t, err)
	return r
}

func TestCellsShareVariablesAndReportErrors(t *testing.T) {
	i := start(t, 1)
	const notAwaited = "later() is async and was not awaited, so it did not run. Write: await later(...)"
	for _, c := range []struct{ code, output, lastErrorLine string }{
		{"x = 20", "", ""},
		{"print('a: b')\nx + 1", "a: b\n21\n", ""},
		{"\ny = {'k': x}\ny\n", "{'k': 20}\n", ""},
		{"import sys\n'async' + 'io' in sys.modules", "False\n", ""},
		{"# a comment", "", ""},
		{"print(1)\nx = = 2", "", "SyntaxError: invalid syntax"},
		{"print(1)\nreturn 2", "", "SyntaxError: 'return' outside function"},
		{"print(1)\nraise KeyboardInterrupt", "1\n", "KeyboardInterrupt"},
		{"input()", "", "EOFError: EOF when reading a line"},
		{"import os\nos.system('echo out; echo err >&2')", "out\nerr\n0\n", ""},
		{"os.write(1, b'\\xff\\x1b[31mred')\nprint('\\ud800')", "\uFFFDred\\ud800\n", ""},
		{"if os.fork(): os.wait()", "", ""},
		{"class A: pass\nimport pickle\npickle.loads(pickle.dumps(A()))", "<__main__.A object at 0x...>\n", ""},
		{"open('mine.py', 'w').write('v = 3')\nimport mine\nmine.v", "3\n", ""},
		{"echo(1), echo(b={2, 1}, a=(None,))", "({'a': 1, 'b': 2}, {'a': [None], 'b': [1, 2]})\n", ""},
		{"echo.__doc__", "'Returns its arguments.'\n", ""},
		{"echo()", "", "TypeError: echo(a, b) needs the argument 'a'"},
		{"echo(1, 2, 3)", "", "TypeError: echo(a, b) got too many arguments: 3"},
		{"echo(1, a=1)", "", "TypeError: echo(a, b) got the argument 'a' twice"},
		{"echo(1, c=1)", "", "TypeError: echo(a, b) has no argument 'c'"},
		{"echo(print)", "", "TypeError: an argument holds a builtin_function_or_method: pass text, numbers, lists or dicts"},
		{"len(echo('\"' * 500000)['a'])", "500000\n", ""},
		{"echo('a' * 2**20)", "", "ValueError: the arguments of echo have 1048593 bytes; the limit is 1048576"},
		{strings.Repeat("#", maxCodeBytes+1), "", "The code has 1048577 bytes; the limit is 1048576."},
		{"fail()", "", "RuntimeError: it failed"},
		{"print(1)\nlater(1)", "", notAwaited},
		{"print(1)\nr = later(1)", "", notAwaited},
		{"print(1)\nr = [later(1)]", "1\n", notAwaited},
		{"async def f(): pass\nf()", "", strings.ReplaceAll(notAwaited, "later", "f")},
		{"await later(x)", "{'a': 20}\n", ""},
		{"await later('bad')", "", "RuntimeError: it failed later"},
		{"raise KeyboardInterrupt", "", "KeyboardInterrupt"},
		{"c = f()\ntry: asyncio.run(c)\nfinally: c.close()", "",
			"RuntimeError: asyncio.run() cannot be called from a running event loop: use await at the top level instead"},
		{"await asyncio.wait_for(asyncio.Event().wait(), 0.01)", "", "TimeoutError"},
		{"await asyncio.gather(*map(later, range(1025)))", "", "RuntimeError: at most 1024 calls can be awaited at once"},
		{"x", "20\n", ""},
	} {
		got := run(t, i, c.code)
		if got.Output != c.output || got.Error[strings.LastIndexByte(got.Error, '\n')+1:] != c.lastErrorLine {
			t.Errorf("%.80q: got %q, want %q and %q", c.code, got, c.output, c.lastErrorLine)
		}
	}
}

func TestResultsAreShortAndNameNoFolder(t *testing.T) {
	p, err := choose(sandbox.None)
	must(t, err)
	i := startIn(t, p, 1)
	run(t, i, "import json, os\ndef parse(text):\n    return json.loads(text)\ndef deep(): deep()")
	want := "Traceback:\n  line 2: parse('')\n  line 3 of an earlier cell: return json.loads(text)\n" +
		"JSONDecodeError: Expecting value: line 1 column 1 (char 0)"
	if got := run(t, i, "pass\nparse('')").Error; got != want {
		t.Errorf("got %q", got)
	}
	got := run(t, i, "print(json.__file__, os.getcwd(), os.environ['TMPDIR'])\nfrom json import absent")
	if got.Output != "<python>/json/__init__.py /workspace /tmp\n" || !strings.HasSuffix(got.Error, "(<python>/json/__init__.py)") {
		t.Errorf("got %q", got)
	}
	if got := run(t, i, "deep()").Error; strings.Count(got, "\n") != 8 {
		t.Errorf("got %q", got)
	}
	got = run(t, i, "print('<' + '.' * 10**7 + '>')\nraise ValueError('é' * 10**7)")
	dots := strings.Repeat(".", maxOutputBytes/2-2)
	if got.Output != fmt.Sprintf("<.%s\n[%d bytes are left out]\n%[1]s>\n", dots, 10_000_003-maxOutputBytes) || len(got.Error) > maxErrorBytes+30 {
		t.Errorf("got %d and %d bytes", len(got.Output), len(got.Error))
	}
}

func TestTheOrderOfCallsIgnoresTime(t *testing.T) {
	i := start(t, 1)
	for _, c := range []struct{ code, output, log string }{
		{"calls = [later(n) for n in (1, 2)]\nawait asyncio.gather(*calls)", "[{'a': 1}, {'a': 2}]\n", "1 2 await await"},
		{`import time
async def chain(n):
    time.sleep(0.01 * (2 - n))
    await asyncio.sleep(0)
    await later(n)
    await later(n * 10)
_ = await asyncio.gather(chain(1), chain(2))`, "", "1 2 await 20 await await 10 await"},
		{`async def nap(seconds):
    time.sleep(seconds / 2)
    await asyncio.sleep(seconds)
    await later(seconds)
_ = await asyncio.gather(nap(0.011), nap(0.01))`, "", "0.01 await 0.011 await"},
		{"await asyncio.wait_for(later(1), 1e-6)", "{'a': 1}\n", "1 await"},
		{"task = asyncio.create_task(later(3))", "", "3 await"},
		{"await task", "{'a': 3}\n", ""},
		{"task = asyncio.create_task(later(4))\nawait asyncio.sleep(0)\ntask.cancel()", "True\n", "4 await"},
		{"await asyncio.to_thread(len, 'ab')", "2\n", ""},
	} {
		h := &recorder{}
		got, err := i.Run(t.Context(), c.code, h)
		log := strings.NewReplacer(`later{"a": `, "", "}", "").Replace(strings.Join(h.log, " "))
		if err != nil || got != (Result{Output: c.output}) || log != c.log {
			t.Errorf("%q: got %q, %v and the calls %q, want %q and %q", c.code, got, err, log, c.output, c.log)
		}
	}
}

func TestTheSeedDecidesTheResult(t *testing.T) {
	const code = "import random\nrandom.random(), set('abcdefgh'), object(), echo(str(object()))['a'][::-1]"
	first, again, other := run(t, start(t, 1<<63), code), run(t, start(t, 1<<63), code), run(t, start(t, 2), code)
	// CPython's random.Random(2).random()
	if first != again || first == other || !strings.HasPrefix(other.Output, "(0.9560342718892494, {") {
		t.Errorf("got %q, %q and %q", first, again, other)
	}
}

func TestCodeEndsOnlyItsOwnInterpreter(t *testing.T) {
	bystander := start(t, 1)
	run(t, bystander, "x = 1")
	const everywhere = "for fd in range(3, 10):\n    try: %s\n    except OSError: pass"
	for _, c := range []struct{ code, want string }{
		{"stop()\nwhile True: pass", "out of time"},
		{"hoard = []\nwhile True: hoard.append(bytearray(1 << 20))", "ran out of memory"},
		{"await later(1)\nbytearray(1 << 30)", "ran out of memory"},
		{"os.kill(os.getpid(), 9)", "was killed"},
		{"os.abort()", "crashed the interpreter (aborted)"},
		{"exit()", "exited with status 0"},
		{"await later(1)\nraise SystemExit(3)", "exited with status 3"},
		{"os._exit(4)", "exited with status 4"},
		{"os.closerange(0, 100)", "exited with status 1"},
		{fmt.Sprintf(everywhere, "os.write(fd, b'x' * 10**7)"), "wrote to a descriptor"},
		{fmt.Sprintf(everywhere, `os.write(fd, b'{"kind": "await"}\n')`), "wrote to a descriptor"},
		{fmt.Sprintf(everywhere, `os.write(fd, b'{"kind": "call", "name": "later", "arguments": "{}"}\n')`), "wrote to a descriptor"},
	} {
		i := start(t, 1)
		ctx, cancel := context.WithCancelCause(t.Context())
		got, err := i.Run(ctx, "import os\nprint('before')\n"+c.code, &recorder{stop: func() { cancel(errors.New("out of time")) }})
		cancel(nil)
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.HasPrefix(got.Output, "before\n") {
			t.Errorf("%q: got %.100q and %v, want %q", c.code, got, err, c.want)
		}
		if _, again := i.Run(t.Context(), "1", &recorder{}); !errors.Is(again, err) {
			t.Errorf("%q: the next cell got %v", c.code, again)
		}
	}
	if got := run(t, bystander, "x"); got.Output != "1\n" {
		t.Errorf("got %q", got)
	}
}

func TestAnIdleInterpreterExitsWithoutAKill(t *testing.T) {
	i := start(t, 1)
	run(t, i, "import os, threading\nos.system('sleep 1000 &')\nthreading.Timer(1000, print).start()")
	if i.Close(); !i.process.cmd.ProcessState.Success() {
		t.Errorf("got %v", i.process.cmd.ProcessState)
	}
}

func TestABusyCellEndsWithItsContext(t *testing.T) {
	i := start(t, 1)
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	if got, err := i.Run(ctx, "while True: print('x' * 1000)", nil); !errors.Is(err, context.DeadlineExceeded) || len(got.Output) > maxOutputBytes+50 {
		t.Errorf("got %d bytes and %v", len(got.Output), err)
	}
}

func TestAMissingPythonIsNamed(t *testing.T) {
	p, err := sandbox.Choose(t.Context(), sandbox.Options{Backend: sandbox.None, Python: "absent-python"}, "")
	must(t, err)
	box, err := p.Open(t.Context(), nil)
	must(t, err)
	defer box.Close()
	if _, err := Start(t.Context(), box, nil, 0); err == nil || !strings.Contains(err.Error(), "absent-python did not start") {
		t.Errorf("got %v", err)
	}
}

func TestAMarkIsFoundAcrossWrites(t *testing.T) {
	for size := 1; size < 12; size++ {
		o := newOutput("MARK")
		for part := range slices.Chunk([]byte("aMARMARKbMA"), size) {
			_, _ = o.Write(part)
		}
		if first, rest := <-o.cells, o.rest(); first != "aMAR" || rest != "bMA" {
			t.Errorf("in writes of %d: got %q and %q", size, first, rest)
		}
	}
}

// BenchmarkEpisode opens a box and an interpreter, runs one cell, and closes both.
func BenchmarkEpisode(b *testing.B) {
	p, err := confined()
	must(b, err)
	for name, code := range map[string]string{"plain": "echo(1)", "async": "await later(1)"} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				box, err := p.Open(b.Context(), nil)
				must(b, err)
				i, err := Start(b.Context(), box, functions, 0)
				must(b, err)
				run(b, i, code)
				i.Close()
				must(b, box.Close())
			}
		})
	}
}
