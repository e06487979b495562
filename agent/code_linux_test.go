package agent_test

import (
	"strings"
	"testing"
	"time"

	"lockstep/agent"
	"lockstep/grpo"
	"lockstep/internal/scripted"
)

var finishOK = cell(`finish("ok")`)

func TestCellsShareAnInterpreter(t *testing.T) {
	w := &world{}
	e := play(t, w, agent.Options{Reasoning: true}, script{"root": {
		"<thought> Add. </thought>\n" + cell("x = add(2, times=3)") + " and more",
		"<python> x + 1",
		"Hello.",
		cell("print('before')\nfail('error')"),
		finishOK,
	}})
	equal(t, "the system message", e.Messages[0].Content,
		`Reply with a short plan in <thought></thought>, then Python in <python></python>. It is run, and you see its output. Functions:
add(n: int, times=1): Add to the counter.
fail(how)
await launch_subagent(goal: str, max_steps=15): Give a goal to a helper, which uses your steps. Returns its report.
finish(message=""): End the task.
Be brief.`)
	equal(t, "the first turn", e.Messages[2].Content, "<thought> Add. </thought>\n"+cell("x = add(2, times=3)"))
	equal(t, "the thought", w.actions[0].Thought, "Add.")
	read := contents(e.Messages, "user")
	same(t, "outputs", read[1:4], "(no output)", "7", "Error: no code: put it between <python> and </python>")
	contains(t, read[4], "before\nError: ")
	contains(t, read[4], "out of order")
	equal(t, "total", e.Total, 1)
}

// Only the cell that never ends has a limit, so a slow machine cannot time out another.
func TestCodeThatLoopsForeverEndsAlone(t *testing.T) {
	forever := cell("while True: pass")
	a := newAgent(t, &world{}, agent.Options{})
	problems := grpo.ProblemList{a.With(agent.Limits{StepTimeout: time.Second}).Problem(agent.Task{Goal: "loop"}), a.Problem(rootTask)}
	model := scripted.Model{Reply: script{"loop": {forever, finishOK}, "root": {finishOK}}.reply}
	groups, err := grpo.Evaluate(t.Context(), model, scripted.Chat{}, problems, grpo.Evaluation{})
	check(t, err)
	loop := groups[0].Episodes[0]
	equal(t, "totals", [2]float64{loop.Total, groups[1].Episodes[0].Total}, [2]float64{0, 1})
	equal(t, "error", loop.Error, "the step timed out after 1s")
	equal(t, "training", trainedText(loop), forever)
}

func TestCodeThatEatsMemoryOrExitsEndsAlone(t *testing.T) {
	s := script{
		"root":  {cell(`await asyncio.gather(*[launch_subagent(g, 3) for g in ["fine", "eat", "exit"]])`), finishOK},
		"fine":  {cell("x = 'ok'"), cell("x"), cell("finish(x)")},
		"eat":   {cell("x = []\nwhile True: x.append(bytearray(b'x') * (64 << 20))"), finishOK},
		"exit":  {cell("x = 1"), cell("import os\nos._exit(3)"), finishOK},
		"quits": {cell("exit()"), finishOK},
	}
	a := newAgent(t, &world{}, agent.Options{Sandbox: agent.Sandbox{Memory: 128 << 20}})
	quitter := playWith(t, a, agent.Task{Goal: "quits"}, s.reply)
	root := playWith(t, a, rootTask, s.reply)
	equal(t, "the parent's and the sibling's totals", root.Total+root.Children[0].Total, 2)
	for why, e := range map[string]grpo.Episode{"memory": root.Children[1], "status 3": root.Children[2], "status 0": quitter} {
		contains(t, e.Error, why)
		equal(t, "total", e.Total, 0)
		equal(t, "training", trainedText(e), strings.Join(contents(e.Messages, "assistant"), ""))
	}
}

func TestChildrenEndWithTheirParent(t *testing.T) {
	e := play(t, &world{}, agent.Options{MaxSteps: 40}, script{
		"root": {cell(`import os
nested = asyncio.create_task(launch_subagent("nested", 20))
await launch_subagent("quick", 2)
os._exit(0)`)},
		"nested": {cell(`await launch_subagent("slow", 10)`), finishOK},
		"slow":   {"No code."},
		"quick":  {"No code.", finishOK},
	})
	ends := map[string]string{}
	for child := range e.Tree() {
		ends[child.Messages[1].Content[:4]] = child.Error
	}
	equal(t, "the root failed", ends["root"] != "", true)
	same(t, "errors", []string{ends["quic"], ends["nest"], ends["slow"]}, "", "its parent ended", "its parent ended")
}

func TestDelaysDoNotChangeTheRecordOfCode(t *testing.T) {
	sameUnderDelays(t, agent.Options{}, script{
		"root": {cell(`import random
for report in asyncio.as_completed([asyncio.create_task(launch_subagent(g, 5)) for g in ["long", "short"]]):
    print(await report, add(7), random.random())`), finishOK},
		"long":  {cell("add(1)"), cell("add(10)"), cell("add(100)"), finishOK},
		"short": {cell("add(1000)"), finishOK},
	}, 2, 3)
}
