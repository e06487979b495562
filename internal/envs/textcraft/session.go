package textcraft

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lockstep/agent"
)

const maxLookups = 1000 // items in one call of get_info

const instructions = `You craft items from an inventory. Look up the recipes of your targets, then those of their ingredients, and craft from the bottom up.
The inventory has little to spare, so make only what you need. Targets must be newly crafted: those already in the inventory do not count.
When you have them all, call finish with a short message.`

// session is one trajectory. The sessions of a rollout share stock.
type session struct {
	*plugin
	parent  *session
	targets counts
	stock   counts
	gained  counts // by this trajectory and its descendants, so that a sibling neither helps nor harms it

	useful   bool            // when it was launched, its parent lacked all its targets
	rewarded map[string]bool // items for which a child has earned this session the bonus
	earned   float64         // the bonus so far
	paid     float64
}

func (p *plugin) Reset(_ context.Context, t agent.Task) (agent.Session, error) {
	m, err := p.readMisc(t)
	if err != nil {
		return nil, err
	}
	return p.newSession(m.Targets, m.Stock), nil
}

func (p *plugin) newSession(targets, stock counts) *session {
	return &session{plugin: p, targets: targets, stock: stock, gained: counts{}, rewarded: map[string]bool{}}
}

func (s *session) Offer() agent.Offer {
	countsSchema := json.RawMessage(`{"type":"object","additionalProperties":{"type":"integer"}}`)
	offer := agent.Offer{Instructions: instructions, Functions: []agent.Function{{
		Name: "craft",
		Doc: `Uses up ingredients, {item: count}, to make target, [item, count]. The target's count is the total made, a multiple of the recipe's result_count. ` +
			`Scale the ingredients to match exactly. Where a recipe says use_one_of, name one of those items.`,
		Params: []agent.Param{
			{Name: "ingredients", Schema: countsSchema},
			{Name: "target", Schema: json.RawMessage(`{"type":"array","minItems":2,"maxItems":2}`)},
		},
		Call: s.craft,
	}, {
		Name:   "get_info",
		Doc:    "Returns a list with, for each of the items: item, can_craft, is_base, in_inventory, crafting_depth and recipes, each with ingredients and result_count.",
		Params: []agent.Param{{Name: "items", Schema: json.RawMessage(`{"type":"array","items":{"type":"string"}}`)}},
		Call:   s.getInfo,
	}, {
		Name: "view_inventory",
		Doc:  "Returns the inventory, as {item: count}.",
		Call: func(context.Context, json.RawMessage) (any, error) { return maps.Clone(s.stock), nil },
	}}}
	if s.Recursive {
		offer.Subagents = &agent.Subagents{
			Doc: "Has a sub-agent craft targets, {item: count}, from your inventory, in at most num_steps of your steps. " +
				"It knows only its targets and the context that you give. Use it for ingredients that take several crafts.",
			Params: []agent.Param{
				{Name: "targets", Schema: countsSchema},
				{Name: "num_steps", Schema: json.RawMessage(`{"type":"integer"}`)},
				{Name: "context", Schema: json.RawMessage(`{"type":"string"}`), Default: json.RawMessage(`""`)},
			},
			Fork: s.fork,
		}
	}
	return offer
}

// craft returns a failure as text, as Platoon's does, so that the rest of a cell still runs.
func (s *session) craft(_ context.Context, arguments json.RawMessage) (any, error) {
	var call struct {
		Ingredients counts
		Target      amount
	}
	failure := errors.New("craft takes {item: count} and [item, count], with whole numbers")
	if json.Unmarshal(arguments, &call) == nil {
		failure = s.book.craft(s.stock, call.Ingredients, call.Target)
	}
	if failure != nil {
		return fmt.Sprintf("Error: %v.", failure), nil
	}
	for credited := s; credited != nil; credited = credited.parent {
		credited.gained.apply(call.Ingredients, call.Target)
	}
	return fmt.Sprintf("Crafted %dx %s.", call.Target.count, call.Target.item), nil
}

type itemInfo struct {
	Item        string       `json:"item"`
	CanCraft    bool         `json:"can_craft"`
	IsBase      bool         `json:"is_base"`
	InInventory int          `json:"in_inventory"`
	Depth       int          `json:"crafting_depth"`
	Recipes     []recipeInfo `json:"recipes"`
}

type recipeInfo struct {
	Ingredients map[string]any `json:"ingredients"`
	ResultCount int            `json:"result_count"`
}

func (s *session) getInfo(_ context.Context, arguments json.RawMessage) (any, error) {
	var call struct{ Items []string }
	if json.Unmarshal(arguments, &call) != nil || len(call.Items) > maxLookups {
		return nil, fmt.Errorf("items must be a list of at most %d names", maxLookups)
	}
	infos := []itemInfo{}
	for _, item := range call.Items {
		recipes, depth := s.book.recipes[item], s.book.ways[item].depth
		info := itemInfo{item, recipes != nil, s.book.has(item) && depth == 0, s.stock[item], depth, []recipeInfo{}}
		for _, r := range recipes {
			ingredients := map[string]any{}
			for _, slot := range r.slots {
				ingredients[slot.name] = slot.count
				if slot.name != slot.options[0] {
					ingredients[slot.name] = map[string]any{"count": slot.count, "use_one_of": slot.options}
				}
			}
			info.Recipes = append(info.Recipes, recipeInfo{ingredients, r.yield})
		}
		infos = append(infos, info)
	}
	return infos, nil
}

func (s *session) fork(_ context.Context, arguments json.RawMessage) (agent.Task, agent.Session, error) {
	var call struct {
		Targets counts
		Steps   int `json:"num_steps"`
		Context string
	}
	if json.Unmarshal(arguments, &call) != nil || call.Steps < 1 {
		return agent.Task{}, nil, errors.New("launch_subagent takes {item: count}, a positive whole number of steps, and a string")
	}
	if err := s.book.checkTargets(call.Targets); err != nil {
		return agent.Task{}, nil, fmt.Errorf("targets: %w", err)
	}
	task := agent.Task{Goal: goalFor(call.Targets), MaxSteps: call.Steps}
	if call.Context != "" {
		task.Goal += "\n\nFrom the agent that launched you: " + call.Context
	}
	var err error
	if task.Misc, err = json.Marshal(misc{Targets: call.Targets, Stock: s.stock}); err != nil {
		return agent.Task{}, nil, err
	}
	child := s.newSession(call.Targets, s.stock)
	child.parent, child.useful = s, s.wouldHelp(call.Targets)
	return task, child, nil
}

// remaining returns how many more of its targets the session has to make.
func (s *session) remaining() counts {
	left := counts{}
	for item, count := range s.targets {
		if count > s.gained[item] {
			left[item] = count - s.gained[item]
		}
	}
	return left
}

// wouldHelp reports whether targets are a part of the session's work: still lacking, and not the whole of it.
func (s *session) wouldHelp(targets counts) bool {
	left := s.remaining()
	lacking := s.book.lacking(left, s.stock)
	return !slices.ContainsFunc(targets.items(), func(item string) bool { return !lacking[item] }) &&
		slices.ContainsFunc(left.items(), func(item string) bool { return targets[item] == 0 })
}

// earn adds the bonus for a child's targets, once for each item, so that splitting a count gains nothing.
func (s *session) earn(targets counts) {
	before := len(s.rewarded)
	for item := range targets {
		s.rewarded[item] = true
	}
	if len(s.rewarded) > before {
		s.earned = min(s.earned+s.Bonus, s.BonusCap)
	}
}

func (s *session) Step(_ context.Context, a agent.Action) (agent.Outcome, error) {
	rewards := map[string]float64{"success": 0}
	if s.Recursive {
		rewards["subagent_success"], s.paid = s.earned-s.paid, s.earned
	}
	if a.Finished && strings.TrimSpace(a.Message) != "" && len(s.remaining()) == 0 {
		rewards["success"] = 1
		if s.useful {
			s.parent.earn(s.targets)
		}
	}
	return agent.Outcome{Rewards: rewards, Done: a.Finished, Message: a.Message}, nil
}

func (s *session) Close() {}
