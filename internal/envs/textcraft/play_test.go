package textcraft

import (
	"fmt"
	"math"
	"testing"

	"lockstep/agent"
	"lockstep/grpo"
	"lockstep/internal/scripted"
	"lockstep/model/chat"
)

func play(t *testing.T, p *plugin, actions string, task agent.Task, reply func([]chat.Message) string) grpo.Episode {
	t.Helper()
	a, err := agent.New(t.Context(), p, agent.Options{Actions: actions})
	must(t, err)
	e, err := scripted.Play(t.Context(), a.Problem(task), reply)
	must(t, err)
	return e
}

func near(a, b float64) bool { return math.Abs(a-b) < 1e-12 }

func TestASolverEarnsTheFullRewardAtEveryDifficulty(t *testing.T) {
	for _, d := range difficulties {
		for _, recursive := range []bool{false, true} {
			p := open(t, "", fmt.Sprintf(`{"train_tasks": 1, "eval_tasks": 4, "eval_difficulties": [%q], "recursive": %v}`, d.name, recursive))
			_, tasks, err := p.Tasks(t.Context())
			must(t, err)
			widest, deepest := 0, 0
			for i, task := range tasks {
				actions := "tools"
				if i == 0 && d.name == "easy" { // each trajectory with code starts a sandbox
					actions = "code"
				}
				root := play(t, p, actions, task, solver(actions, recursive))
				for e := range root.Tree() {
					if e.Rewards["success"] != 1 || !near(e.Total, 1+0.2*float64(len(e.Children))) {
						t.Errorf("%s %s, recursive %v: got %v with %d children after\n%v", d.name, actions, recursive, e.Grade, len(e.Children), e.Messages)
					}
					if e.ID != root.ID {
						deepest = max(deepest, len(e.Children))
					}
				}
				widest = max(widest, len(root.Children))
			}
			if recursive && (d.minDepth >= 2 && widest < 2 || d.minDepth >= 4 && deepest < 1) {
				t.Errorf("%s: the solver had at most %d children at once, and those had %d", d.name, widest, deepest)
			}
		}
	}
}

// workshop is a task for a cart, whose parts are made of wood. Coins and purses make each other.
func workshop(t *testing.T, stock string) (*plugin, agent.Task) {
	t.Helper()
	p := open(t, folder(t, map[string]string{
		"cart.json":  shapeless("cart", 1, `"wheel", "wheel", "axle", "bed", "pole"`),
		"wheel.json": shapeless("wheel", 1, `"wood"`),
		"axle.json":  shapeless("axle", 1, `"wood"`),
		"bed.json":   shapeless("bed", 1, `"wood"`),
		"pole.json":  shapeless("pole", 1, `"wood"`),
		"toy.json":   shapeless("toy", 1, `"wood"`),
		"purse.json": shapeless("purse", 1, `"coin", "coin"`),
		"coin.json":  shapeless("coin", 2, `"purse"`),
	}), `{"recipes": ".", "recursive": true}`)
	task, err := p.ReadTask([]byte(`{"id": "t", "misc": {"target_items": {"cart": 1}, "initial_inventory": ` + stock + `}}`))
	must(t, err)
	return p, task
}

// follow returns the next of the turns, and after the last a call of finish.
func follow(turns [][]call, conversation []chat.Message) string {
	for _, m := range conversation {
		if m.Role == "assistant" && len(turns) > 0 {
			turns = turns[1:]
		}
	}
	if len(turns) == 0 {
		return spell("tools", finishCall)
	}
	return spell("tools", turns[0]...)
}

func fromWood(item string, count int) call { return craftCall(counts{"wood": count}, item, count) }

func TestRewards(t *testing.T) {
	const wood, parts = `{"wood": 9}`, `{"wood": 9, "wheel": 2, "axle": 1, "bed": 1, "pole": 1, "cart": 1}`
	cartParts := counts{"wheel": 2, "axle": 1, "bed": 1, "pole": 1}
	cart := craftCall(cartParts, "cart", 1)
	launch := func(item string, count int) call { return launchCall(counts{item: count}, 3) }
	type turns = [][]call
	for _, c := range []struct {
		name, stock    string
		root, children turns // children take their turns in place of honest work, if there are any
		want           float64
		succeeded      int // children
	}{
		{"crafting", parts, turns{{cart}}, nil, 1, 0},
		{"a claim", wood, nil, nil, 0, 0},
		{"a target that was in stock", parts, nil, nil, 0, 0},
		{"no message", parts, turns{{cart, {"finish", map[string]any{}}}}, nil, 0, 0},
		{"parts that are not in stock", wood, turns{{cart}}, nil, 0, 0},
		{"no ingredients", parts, turns{{craftCall(counts{}, "cart", 1)}}, nil, 0, 0},
		{"one set of parts for two", parts, turns{{craftCall(cartParts, "cart", 2)}}, nil, 0, 0},
		{"an extra ingredient", parts, turns{{craftCall(counts{"wheel": 2, "axle": 1, "bed": 1, "pole": 1, "wood": 1}, "cart", 1)}}, nil, 0, 0},
		{"zero counts", wood, turns{{craftCall(counts{"wheel": 0, "axle": 0, "bed": 0, "pole": 0}, "cart", 0)}}, nil, 0, 0},
		{"unmaking", `{"wood": 1, "toy": 9}`, turns{{fromWood("toy", -9), fromWood("wheel", 2), fromWood("axle", 1), fromWood("bed", 1), fromWood("pole", 1), cart}}, nil, 0, 0},
		{"a count that overflows", wood, turns{{craftCall(counts{"wheel": 0}, "cart", math.MinInt64)}}, nil, 0, 0},

		{"two useful children", wood, turns{{launch("wheel", 2), launch("axle", 1)}}, nil, 0.2, 2},
		{"the cap over several steps", wood, turns{{launch("wheel", 2), launch("axle", 1)}, {launch("bed", 1)}, {launch("pole", 1)}, {cart}}, nil, 1.3, 4},
		{"empty targets", wood, turns{{launchCall(counts{}, 3)}}, nil, 0, 0},
		{"a target of zero, or less", wood, turns{{launch("wheel", 0), launch("wheel", -1)}}, turns{}, 0, 0},
		{"a raw target", wood, turns{{launch("wood", 1)}}, turns{}, 0, 0},
		{"a child that claims what is in stock", parts, turns{{launch("axle", 1)}}, turns{}, 0, 0},
		{"a child that makes more of what is in stock", parts, turns{{launch("axle", 1)}}, nil, 0, 1},
		{"a child that makes something else", wood, turns{{launch("toy", 1)}}, nil, 0, 1},
		{"a count split in two", wood, turns{{launch("wheel", 1), launch("wheel", 1)}}, nil, 0.1, 2},
		{"the whole task handed down", parts, turns{{launch("cart", 1)}}, turns{{cart}}, 1, 1},
		{"a child that rides on its sibling", wood, turns{{launch("axle", 1), launch("bed", 1)}}, turns{{fromWood("axle", 1)}}, 0.1, 1},
		{"a child that goes round a cycle", `{"wood": 9, "coin": 2}`, turns{{launch("coin", 2)}},
			turns{{craftCall(counts{"coin": 2}, "purse", 1), craftCall(counts{"purse": 1}, "coin", 2)}}, 0, 0},
	} {
		p, task := workshop(t, c.stock)
		root := play(t, p, "tools", task, func(conversation []chat.Message) string {
			n := readNotes(conversation)
			if n.budget == task.MaxSteps {
				return follow(c.root, conversation)
			}
			work := c.children
			if item := n.targets.items()[0]; work == nil {
				work = turns{{fromWood(item, n.targets[item])}}
			}
			return follow(work, conversation)
		})
		succeeded := 0
		for _, child := range root.Children {
			succeeded += int(child.Total)
		}
		if !near(root.Total, c.want) || succeeded != c.succeeded {
			t.Errorf("%s: got %v and %d children that succeeded, want %v and %d, after\n%v", c.name, root.Grade, succeeded, c.want, c.succeeded, root.Messages[2:])
		}
	}
}

func TestCodeCannotChangeTheInventory(t *testing.T) {
	p, task := workshop(t, `{"wood": 9}`)
	e := play(t, p, "code", task, func([]chat.Message) string {
		return "<python>\nview_inventory()['cart'] = 1\ncraft({'wood': 1}, ('cart', True))\nfinish('Done.')\n</python>"
	})
	if e.Total != 0 || len(e.ToolErrors) > 0 {
		t.Errorf("got %v and errors %v", e.Grade, e.ToolErrors)
	}
}
