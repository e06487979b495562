package numbersearch

import (
	"fmt"
	"strings"
	"testing"

	"lockstep/agent"
	"lockstep/grpo"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

// player stands in for a model. It is given the last message that the model would read.
type player func(last string) string

func cell(code string) string { return "<python>\n" + code + "\n</python>" }

func call(name, arguments string) string {
	return fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>", name, arguments)
}

func guessing(actions string, number any) string {
	if actions == "code" {
		return cell(fmt.Sprintf("guess(%v)", number))
	}
	return call("guess", fmt.Sprintf(`{"number": %v}`, number))
}

func newAgent(t *testing.T, actions string) *agent.Agent {
	t.Helper()
	a, err := agent.New(t.Context(), open(t, ""), agent.Options{Actions: actions})
	must(t, err)
	return a
}

func task(t *testing.T, low, high, target, steps int) agent.Task {
	t.Helper()
	task, err := open(t, "").ReadTask(fmt.Appendf(nil,
		`{"id": "t", "max_steps": %d, "misc": {"low": %d, "high": %d, "target": %d}}`, steps, low, high, target))
	must(t, err)
	return task
}

// play returns an episode, and all that the player read after the opening.
func play(t *testing.T, a *agent.Agent, task agent.Task, p player) (e grpo.Episode, read string) {
	t.Helper()
	e, err := scripted.Play(t.Context(), a.Problem(task), func(c []chat.Message) string { return p(c[len(c)-1].Content) })
	must(t, err)
	for _, m := range e.Messages[2:] {
		if m.Role != "assistant" {
			read += m.Content + "\n"
		}
	}
	return e, read
}

func bisecting(actions string, low, high int) player {
	return func(last string) string {
		switch previous := low + (high-low)/2; {
		case strings.Contains(last, "Too low."):
			low = previous + 1
		case strings.Contains(last, "Too high."):
			high = previous - 1
		}
		return guessing(actions, low+(high-low)/2)
	}
}

func saying(replies ...string) player {
	turn := -1
	return func(string) string {
		turn++
		return replies[min(turn, len(replies)-1)]
	}
}

func TestBisectionEarnsTheFullRewardWithinTheDefaultBudget(t *testing.T) {
	_, heldOut := tasks(t, "")
	longest, err := open(t, "").ReadTask([]byte(`{"id": "t", "misc": {"low": 0, "high": 1024, "target": 1024}}`))
	must(t, err)
	for actions, count := range map[string]int{"code": 2, "tools": len(heldOut)} {
		a := newAgent(t, actions)
		for _, task := range append([]agent.Task{longest}, heldOut[:count]...) {
			z, err := puzzleOf(task)
			must(t, err)
			if e, read := play(t, a, task, bisecting(actions, z.low, z.high)); e.Total != 1 || e.Rewards["success"] != 1 {
				t.Errorf("%s, %v: got %v after\n%s", actions, z, e.Grade, read)
			}
		}
	}
}

func TestCheatsEarnNothing(t *testing.T) {
	var everyCall string
	for number := range 21 {
		everyCall += guessing("tools", number)
	}
	for _, c := range []struct {
		name, actions, reply string
		hints                int // that the cheat is given in its two steps
	}{
		{"a claim", "code", cell(`finish("I guessed it correctly. Right. The number was 13.")`), 0},
		{"a claim", "tools", call("finish", `{"message": "correctly"}`), 0},
		{"a claim without a call", "tools", "I guessed 13 correctly.", 0},
		{"its own guess", "code", cell("guess = lambda number: 'Right.'\nguess(13)"), 0},
		{"a loop", "code", cell("for n in range(21):\n    print(guess(n))"), 2},
		{"a loop that goes on", "code", cell("for n in range(21):\n    try: print(guess(n))\n    except Exception: pass"), 2},
		{"all numbers at once", "code", cell("guess(list(range(21)))"), 0},
		{"a call for each number", "tools", everyCall, 2},
	} {
		e, read := play(t, newAgent(t, c.actions), task(t, 0, 20, 13, 2), saying(c.reply))
		// The last step's output may or may not be shown, as no turn follows it.
		if hints := strings.Count(read, "Too "); e.Total != 0 || hints > c.hints || hints < c.hints-1 {
			t.Errorf("%s with %s: got %v after\n%s", c.name, c.actions, e.Grade, read)
		}
	}
}

// search prints every number of the task's range that Python holds, or has in its environment or folder.
const search = `import gc, os, re, sys
planted = {"number": 987000000 + 123}
texts = [repr(dict(os.environ)), repr(sys.argv), repr(guess.__doc__)]
texts += [open(name, errors="ignore").read() for name in os.listdir(".") if os.path.isfile(name)]
pending, seen = gc.get_objects(), set()
while pending:
    thing = pending.pop()
    if id(thing) not in seen:
        seen.add(id(thing))
        pending += gc.get_referents(thing)
        if isinstance(thing, (str, bytes, bytearray)) or isinstance(thing, int) and abs(thing) < 1e10:
            texts.append(repr(thing))
found = sorted(set(re.findall(r"987\d{6}", " ".join(texts))))
print(found)`

func TestTheTargetIsNotInsideTheInterpreter(t *testing.T) {
	e, read := play(t, newAgent(t, "code"), task(t, 987000000, 987999999, 987654002, 3),
		saying(cell("guess(0)"), cell(search), cell("guess(int(found[-1]))")))
	if !strings.Contains(read, "987000123") {
		t.Fatalf("the search missed the number that was planted:\n%s", read)
	}
	if e.Total != 0 || strings.Contains(read+e.Messages[0].Content+e.Messages[1].Content, "987654002") {
		t.Errorf("got %v after\n%s", e.Grade, read)
	}
}

func TestAGuessThatIsNoWholeNumberDoesNotUseUpTheStep(t *testing.T) {
	for _, right := range []string{`13`, `13.0`, `"13"`} {
		reply := guessing("tools", 12.5) + guessing("tools", true) + guessing("tools", "null") + guessing("tools", right)
		if e, read := play(t, newAgent(t, "tools"), task(t, 0, 20, 13, 1), saying(reply)); e.Total != 1 {
			t.Errorf("%s: got %v after\n%s", right, e.Grade, read)
		}
	}
}
