package python

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"sync"
	"testing"
	"time"

	"lockstep/agent"
	"lockstep/internal/envs"
)

type files map[string]string

// printed is what a plugin has written to its output.
type printed struct {
	mu   sync.Mutex
	text strings.Builder
}

func (p *printed) Write(text []byte) (int, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.text.Write(text)
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, part string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), part) {
		t.Errorf("got the error %v, want one with %q", err, part)
	}
}

func write(t *testing.T, content files) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range content {
		must(t, os.MkdirAll(filepath.Dir(filepath.Join(dir, name)), 0o755))
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644))
	}
	return dir
}

func open(t *testing.T, name string, o envs.Options) envs.Plugin {
	t.Helper()
	p, err := Open(t.Context(), name, o)
	must(t, err)
	t.Cleanup(func() { must(t, p.Close()) })
	return p
}

func reset(t *testing.T, p envs.Plugin, task agent.Task) agent.Session {
	t.Helper()
	s, err := p.Reset(t.Context(), task)
	must(t, err)
	return s
}

func wantStep(t *testing.T, s agent.Session, a agent.Action, want string) {
	t.Helper()
	if got, err := s.Step(t.Context(), a); err != nil || fmt.Sprint(got) != want {
		t.Errorf("%q: got %v, %v; want %s", a.Text, got, err, want)
	}
}

func TestTheExamplePlays(t *testing.T) {
	o := envs.Options{Dir: "../../../examples/pyenvironment", Settings: []byte(`{"tries": 2}`)}
	p := open(t, "environment.py:Unscramble", o)
	train, heldOut, err := p.Tasks(t.Context())
	must(t, err)
	again, _, err := p.Tasks(t.Context())
	must(t, err)
	if len(train) != 16 || len(heldOut) != 4 || train[1].ID != "train.1" || train[1].MaxSteps != 2 || !reflect.DeepEqual(train, again) {
		t.Fatalf("got %s, then %s", fmt.Sprint(train), fmt.Sprint(again))
	}
	for _, task := range append(heldOut, train...) {
		if letters := strings.ReplaceAll(strings.TrimPrefix(task.Goal, "Unscramble:"), " ", ""); strings.Contains(string(task.Misc), letters) {
			t.Errorf("%q gives its answer away", task.Goal)
		}
	}
	s := reset(t, p, train[1])
	defer s.Close()
	if s.Offer().Instructions != "Answer with one English word." || p.Defaults().Actions != "text" {
		t.Errorf("got %v and %v", s.Offer(), p.Defaults())
	}
	wantStep(t, s, agent.Action{Text: "bread beard"}, "{No. It begins with b. map[success:0] false }")
	wantStep(t, s, agent.Action{Text: "Bread."}, "{ map[success:1] true }")
}

const shop = `import asyncio, copy, sqlite3
from dataclasses import dataclass
@dataclass
class Shop:
    stock: list
    functions = ["buy", "where"]
    async def reset(self, task):
        asyncio.get_running_loop()
        self.goal = task.goal
        return {"observation": task}
    def buy(self, item: str, count: int = 1, note: tuple = (1, 2)) -> dict:
        """Buys."""
        self.stock.remove(item)
        return {"count": count, "note": repr(note)}
    async def where(self) -> str:
        "Tells."
        return self.goal
    def fork(self, task): return copy.copy(self)
    async def step(self, action):
        return {"observation": self.stock, "reward": sum(c.rewards["success"] for c in action.children), "done": action.finished}
    def close(self): print("closed", self.goal)
`

func TestFunctionsAndSubagentsOfAPackage(t *testing.T) {
	t.Setenv("PYTHONPATH", write(t, files{"shops/__init__.py": "", "shops/small.py": shop}))
	output := &printed{}
	p := open(t, "shops.small:Shop", envs.Options{Dir: t.TempDir(), Settings: []byte(`{"stock": ["tea", "jam"]}`), Output: output})
	root := reset(t, p, agent.Task{ID: "t", Goal: "root", Misc: []byte(`{"k": 1}`)})
	buy := root.Offer().Functions[0]
	params, _ := json.Marshal(buy.Params)
	if want := `[{"Name":"item","Schema":{"type":"string"},"Default":null},{"Name":"count","Schema":{"type":"integer"},"Default":1},` +
		`{"Name":"note","Schema":{},"Default":[1,2]}]`; string(params) != want || buy.Doc != "Buys." || p.Defaults().Actions != "code" {
		t.Errorf("got %s, %q and %v", params, buy.Doc, p.Defaults())
	}
	_, _, err := root.Offer().Subagents.Fork(t.Context(), []byte(`{"goal": 1, "max_steps": 3}`))
	wantError(t, err, "goal must be a string")
	_, child, err := root.Offer().Subagents.Fork(t.Context(), []byte(`{"goal": "child", "max_steps": 3}`))
	must(t, err)
	if got := child.Offer().Observation; got != `{"goal": "child", "id": "t.1", "max_steps": 3, "misc": {"k": 1}}` {
		t.Errorf("got %s", got)
	}
	for _, c := range []struct {
		function        int
		arguments, want string
	}{
		{0, `{"item": "tea", "count": "2", "note": [1, 2]}`, `{"count":2,"note":"(1, 2)"}`},
		{0, `{"item": "tea", "count": 1, "note": []}`, "ValueError: list.remove(x): x not in list"},
		{0, `{"item": "jam", "count": "x", "note": []}`, "buy needs integer for 'count', not string"},
		{1, `{}`, `"child"`},
	} {
		value, err := child.Offer().Functions[c.function].Call(t.Context(), []byte(c.arguments))
		got, _ := json.Marshal(value)
		if string(got) != c.want && fmt.Sprint(err) != c.want {
			t.Errorf("%s: got %s, %v", c.arguments, got, err)
		}
	}
	_, err = root.Step(t.Context(), agent.Action{Children: []agent.Result{{}}})
	wantError(t, err, "shops/small.py:20: KeyError: 'success'")
	child.Close()
	wantStep(t, root, agent.Action{Finished: true, Children: []agent.Result{{Rewards: map[string]float64{"success": 1}}}}, `{["jam"] map[score:1] true }`)
	root.Close()
	wantStep(t, reset(t, p, agent.Task{}), agent.Action{}, `{["tea", "jam"] map[score:0] false }`)
	must(t, p.Close())
	if got := output.text.String(); !strings.Contains(got, "closed child\nclosed root\n") || strings.Count(got, "warning") != 1 {
		t.Errorf("got %q", got)
	}
}

// puppet evaluates an action's text.
const puppet = `import asyncio, ctypes, os, sqlite3, sys, threading, time
class Puppet:
    max_processes = %d
    def reset(self, task):
        self.database = sqlite3.connect(":memory:")
        return str(os.getpid())
    def step(self, action):
        self.database.execute("select 1")
        return eval(action.text)
    def close(self): open("closed", "a").write("x")
    def tasks(self, split): return ({"n": n, "pad": "é" * 500, "misc": {"n": split}} for n in range(5000))
async def nap():
    await asyncio.sleep(1000)
`

func TestMistakesInResultsAndSecrets(t *testing.T) {
	t.Parallel()
	const key = "sk-0123456789abcdef"
	output := &printed{}
	dir := write(t, files{"envs/e.py": fmt.Sprintf(puppet, 1), ".env": "SHOP_KEY=" + key})
	p := open(t, "./envs/e.py:Puppet", envs.Options{Dir: dir, Output: output})
	s := reset(t, p, agent.Task{})
	for text, want := range map[string]string{
		`1, 2`:                       "envs/e.py:7: step returned a value of type tuple: return a dict with any of observation, reward, done, message",
		`{"rewards": 1}`:             "envs/e.py:7: step returned the key 'rewards'",
		`{"reward": float("nan")}`:   "envs/e.py:7: step returned the reward nan",
		`{"done": "no"}`:             "envs/e.py:7: step returned done='no'",
		`{"message": "a" * 2**22}`:   "envs/e.py: ValueError: the result has",
		`action.txt`:                 "envs/e.py:9: AttributeError: there is no field 'txt', only",
		`sys.exit(2)`:                "envs/e.py:9: SystemExit: 2",
		`{}[os.environ["SHOP_KEY"]]`: "envs/e.py:9: KeyError: '[secret]'",
	} {
		if _, err := s.Step(t.Context(), agent.Action{Text: text}); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
	wantStep(t, s, agent.Action{Text: `{"observation": os.environ["SHOP_KEY"], "done": print(os.environ["SHOP_KEY"])}`}, "{[secret] map[] false }")
	s.Close()

	train, _, err := p.Tasks(t.Context()) // more than one result can hold
	if err != nil || len(train) != 5000 || !strings.HasPrefix(string(train[4999].Misc), `{"n":"train","pad":"éé`) {
		t.Errorf("got %d tasks, %v", len(train), err)
	}
	must(t, p.Close())
	if got := output.text.String(); strings.Contains(got, key) || !strings.Contains(got, "[secret]\n") || strings.Count(got, "e.py:7") != 1 {
		t.Errorf("got %q", got)
	}
}

func TestACrashCostsOneEpisode(t *testing.T) {
	t.Parallel()
	p := open(t, "e.py:Puppet", envs.Options{Dir: write(t, files{"e.py": fmt.Sprintf(puppet, 2)})})
	victim, bystander := reset(t, p, agent.Task{}), reset(t, p, agent.Task{})
	_, err := victim.Step(t.Context(), agent.Action{Text: "ctypes.string_at(0)"})
	wantError(t, err, "e.py:9: the Python process ended (signal: segmentation fault)")
	victim.Close()
	wantStep(t, bystander, agent.Action{Text: "None"}, "{ map[] false }")
	wantStep(t, reset(t, p, agent.Task{}), agent.Action{Text: "None"}, "{ map[] false }")
}

// hang returns once a step has begun. The function that it returns times the step out.
func hang(t *testing.T, dir string, s agent.Session, text string) func() error {
	t.Helper()
	ctx, cancel := context.WithCancelCause(t.Context())
	ended := make(chan error)
	go func() {
		_, err := s.Step(ctx, agent.Action{Text: "open('begun', 'w').close() or " + text})
		ended <- err
	}()
	for os.Remove(filepath.Join(dir, "begun")) != nil {
		time.Sleep(10 * time.Millisecond)
	}
	return func() error {
		cancel(context.DeadlineExceeded)
		return <-ended
	}
}

func TestAHangSparesTheEpisodesInItsProcess(t *testing.T) {
	t.Parallel()
	dir := write(t, files{"e.py": fmt.Sprintf(puppet, 1)})
	p := open(t, "e.py:Puppet", envs.Options{Dir: dir})
	waiter, sleeper, neighbour := reset(t, p, agent.Task{}), reset(t, p, agent.Task{}), reset(t, p, agent.Task{})
	for s, text := range map[agent.Session]string{waiter: "nap()", sleeper: "time.sleep(1000)"} {
		timeOut := hang(t, dir, s, text)
		wantStep(t, neighbour, agent.Action{Text: "None"}, "{ map[] false }")
		err := timeOut()
		if wantError(t, err, "still running"); !errors.Is(err, context.DeadlineExceeded) {
			t.Errorf("got %v", err)
		}
		s.Close()
	}
	wantStep(t, neighbour, agent.Action{Text: `{"observation": open("closed").read()}`}, "{xxx map[] false }")
	pid := neighbour.Offer().Observation
	next := reset(t, p, agent.Task{})
	if next.Offer().Observation == pid {
		t.Error("a new episode was put beside a stuck call")
	}
	neighbour.Close()
	_, err := next.Step(t.Context(), agent.Action{Text: "[(os.kill(" + pid + ", 0), time.sleep(0.01)) for _ in range(3000)]"})
	wantError(t, err, "ProcessLookupError")

	// This one keeps the interpreter's lock, so the process cannot even say where it is.
	wantError(t, hang(t, dir, next, "ctypes.PyDLL(None).sleep(1000)")(), "deadline exceeded")
	next.Close()
	wantStep(t, reset(t, p, agent.Task{}), agent.Action{Text: "None"}, "{ map[] false }")
}

const methods = "    def reset(self, task): pass\n    def step(self, action): pass\n"

func TestMistakesInAClassAreNamed(t *testing.T) {
	for _, c := range []struct {
		name, source, options, want string
		parsed                      bool // a static check finds it too
	}{
		{"e.py", "", "", "write FILE.py:Class or package.module:Class", true},
		{"f.py:E", "", "", "env.name must name a file", true},
		{"absent.module:E", "", "", "requirements.txt", true},
		{"e.py:E", "x = 1\nclass E(:", "", "e.py:2: SyntaxError", true},
		{"e.py:E", "import absent\nclass E:\n" + methods, "", "e.py:1: ", true},
		{"e.py:F", "class E:\n" + methods, "", "e.py: there is no class F: in env.name, write E", true},
		{"e:E", "\nclass E:\n    def reset(self, task): pass", "", "e.py:2: E has no method step: add def step(self, action)", true},
		{"e.py:E", "class E:\n    def __init__(self, size=1): pass\n" + methods, `{"sise": 2}`,
			"e.py:2: env.options.sise is not an option of E, which takes size", true},
		{"e.py:E", "class E:\n    def __init__(self, size): pass\n" + methods, "", "e.py:2: E needs env.options.size", true},
		{"e.py:E", "class E:\n    functions = ['f']\n" + methods, "", "functions lists 'f', but E has no such method", true},
		{"e.py:E", "class E:\n    def __init__(self): 1 / 0\n" + methods, "", "e.py:2: ZeroDivisionError", false},
		{"e.py:E", "class E:\n    def fork(self): pass\n" + methods, "", "e.py:2: fork has the wrong parameters: write def fork(self, task)", false},
		{"e.py:E", "class E:\n    functions = ['f']\n    def f(self, x) -> str: 'Doc.'\n" + methods, "",
			"e.py:3: function f: parameter x needs a type hint", false},
	} {
		t.Run(c.want, func(t *testing.T) {
			t.Parallel()
			o := envs.Options{Dir: write(t, files{"e.py": c.source}), Settings: []byte(c.options)}
			_, err := Open(t.Context(), c.name, o)
			wantError(t, err, c.want)
			if o.Static = true; c.parsed {
				_, err = Open(t.Context(), c.name, o)
				wantError(t, err, c.want)
			}
		})
	}
}

func TestAStaticCheckRunsNothing(t *testing.T) {
	const trap = "open(__file__ + '.ran', 'w')\n"
	dir := write(t, files{
		"shops/__init__.py": trap, "shops/small.py": trap + shop,
		"e.py": trap + "class Base:\n" + methods + "class E(Base): pass",
	})
	packaged := open(t, "shops.small:Shop", envs.Options{Dir: dir, Static: true})
	plain := open(t, "e.py:E", envs.Options{Dir: dir, Static: true})
	if train, _, err := packaged.Tasks(t.Context()); train != nil || err != nil || packaged.Defaults().Actions != "code" || plain.Defaults().Actions != "text" {
		t.Errorf("got %v, %v, %v and %v", train, err, packaged.Defaults(), plain.Defaults())
	}
	_, _, err := plain.Tasks(t.Context())
	wantError(t, err, "e.py:E has no tasks: set data.train_file")
	_, err = plain.Reset(t.Context(), agent.Task{})
	wantError(t, err, "has only been checked")
	for _, name := range []string{"e.py", "shops/__init__.py", "shops/small.py"} {
		if _, err := os.Stat(filepath.Join(dir, name+".ran")); err == nil {
			t.Errorf("%s ran", name)
		}
	}
}
