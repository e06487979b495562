package agent_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"lockstep/agent"
	"lockstep/model/chat"
)

func TestChildrenShareTheirParentsBudget(t *testing.T) {
	w := &world{}
	e := play(t, w, tools, script{
		// The first would leave no step for its launch, and the third finds 11 of 19 reserved for the second.
		"root":       {launch("child", 20), launch("child", 10) + launch("child", 8) + launch("child", 0), "no"},
		"child":      {launch("grandchild", 2), "ok"},
		"grandchild": {addOne},
	})
	same(t, "the root's reports", contents(e.Messages, "tool"),
		"Not launched: it asks for 20 steps, and you can give 19.",
		"ok\n[It used 4 of 10 steps. You have 15 left.]",
		"Not launched: it asks for 8 steps, and you can give 7.",
		"Error: a sub-agent needs at least 1 step")
	child := e.Children[0]
	same(t, "the child's", contents(child.Messages, "tool"), "the step budget ran out\n[It used 2 of 2 steps. You have 8 left.]")
	equal(t, "the grandchild's task", child.Children[0].Messages[1].Content,
		"grandchild\nThe counter is 0.\nThis is part of: child\nThis is part of: root\nStep budget: 2")
	equal(t, "totals", [3]float64{e.Total, child.Total, child.Children[0].Total}, [3]float64{0, 1, 0})
	equal(t, "what the environment heard", fmt.Sprint(w.actions[1].Children), "[{map[step:0 success:1] ok}]")
}

func TestSubagentsAreLimited(t *testing.T) {
	o := agent.Options{Actions: "tools", MaxSteps: 10000}
	deep := script{"root": {launch("100", 100), "ok"}}
	for steps := 100; steps > 0; steps -= 2 {
		deep[fmt.Sprint(steps)] = []string{launch(fmt.Sprint(steps-2), steps-2), "ok"}
	}
	for _, c := range []struct {
		script  script
		want    int
		refusal string
	}{
		{deep, agent.MaxDepth, "levels deep"},
		{script{"root": {strings.Repeat(launch("a", 1), 40), "ok"}, "a": {"ok"}}, agent.MaxRunning, "at once"},
		{script{"root": {strings.Repeat(launch("a", 1)+addOne, 300), "ok"}, "a": {"ok"}}, agent.MaxSubagents, "at most 256"},
		{script{"root": {launch(strings.Repeat("a", 64<<10), 1), "ok"}}, 0, "the limit is 65536"},
	} {
		root := play(t, &world{}, o, c.script)
		count, results := -1, ""
		for e := range root.Tree() {
			count++
			results += fmt.Sprint(e.ToolErrors)
		}
		equal(t, "sub-agents", count, c.want)
		contains(t, results, c.refusal)
	}
}

func TestChildrenSampleAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) { // which fails if all goroutines are blocked
		var sampling sync.WaitGroup
		sampling.Add(3)
		s := script{"root": {strings.Repeat(launch("child", 1), 3), "ok"}, "child": {"ok"}}
		e := playWith(t, newAgent(t, &world{}, tools), rootTask, func(ctx context.Context, conversation []chat.Message) (string, error) {
			if strings.HasPrefix(conversation[1].Content, "child") {
				sampling.Done()
				sampling.Wait()
			}
			return s.reply(ctx, conversation)
		})
		equal(t, "children", len(e.Children), 3)
	})
}

// sameUnderDelays plays a script under several patterns of delays. The sessions share a counter, so any change in
// their order shows in the events.
func sameUnderDelays(t *testing.T, o agent.Options, s script, plays, trajectories int) {
	o.MaxSteps = 100
	var first string
	for seed := range uint64(plays) {
		var mu sync.Mutex
		random := rand.New(rand.NewPCG(seed, 0))
		delay := func() {
			mu.Lock()
			pause := time.Duration(random.IntN(20)) * time.Millisecond
			mu.Unlock()
			time.Sleep(pause)
		}
		folder := t.TempDir()
		a := newAgent(t, &world{delay: delay}, o).WithEvents(func(int) string { return folder })
		root := playWith(t, a, rootTask, func(ctx context.Context, conversation []chat.Message) (string, error) {
			delay()
			return s.reply(ctx, conversation)
		})
		var record strings.Builder
		for _, event := range readEvents(t, folder) {
			delete(event, "ts")
			fmt.Fprintln(&record, event)
		}
		count := 0
		for e := range root.Tree() {
			count++
			equal(t, "total", e.Total, 1)
			fmt.Fprintln(&record, e.ID, e.Sequences)
		}
		equal(t, "trajectories", count, trajectories)
		if seed == 0 {
			first = record.String()
		} else if record.String() != first {
			t.Fatalf("the delays of seed %d changed the record", seed)
		}
	}
}

func TestDelaysDoNotChangeTheRecord(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		sameUnderDelays(t, tools, script{
			"root":   {launch("long", 5) + launch("nested", 20) + launch("short", 5), addOne, "ok"},
			"nested": {addOne, launch("short", 5) + launch("long", 5), addOne, "ok"},
			"long":   {addOne, call("add", `{"n":10}`), call("add", `{"n":100}`), "ok"},
			"short":  {call("add", `{"n":1000}`), "ok"},
		}, 20, 6)
	})
}
