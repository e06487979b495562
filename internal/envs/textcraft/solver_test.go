package textcraft

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"lockstep/model/chat"
)

// call is a function's name, and its arguments as a JSON object.
type call struct {
	name      string
	arguments map[string]any
}

func craftCall(ingredients counts, item string, count int) call {
	return call{"craft", map[string]any{"ingredients": ingredients, "target": []any{item, count}}}
}

func launchCall(targets counts, steps int) call {
	return call{"launch_subagent", map[string]any{"targets": targets, "num_steps": steps}}
}

var finishCall = call{"finish", map[string]any{"message": "Done."}}

// spell writes calls as a model's reply. Launches run at once.
func spell(actions string, calls ...call) string {
	var lines, launches []string
	for _, c := range calls {
		arguments, _ := json.Marshal(c.arguments)
		switch {
		case actions == "tools":
			lines = append(lines, fmt.Sprintf("<tool_call>\n{\"name\": %q, \"arguments\": %s}\n</tool_call>", c.name, arguments))
		case c.name == "launch_subagent":
			launches = append(launches, fmt.Sprintf("%s(**%s)", c.name, arguments))
		default:
			lines = append(lines, fmt.Sprintf("print(json.dumps(%s(**%s)))", c.name, arguments))
		}
	}
	if actions == "tools" {
		return strings.Join(lines, "\n")
	}
	if launches != nil {
		lines = append(lines, "await asyncio.gather("+strings.Join(launches, ", ")+")")
	}
	return "<python>\nimport asyncio, json\n" + strings.Join(lines, "\n") + "\n</python>"
}

// seen is what a conversation tells of an item.
type seen struct {
	Item        string
	IsBase      bool `json:"is_base"`
	InInventory int  `json:"in_inventory"`
	Depth       int  `json:"crafting_depth"`
	Recipes     []struct {
		Ingredients counts
		Yield       int `json:"result_count"`
	}
}

// notes is all that the solver knows. It is for items with one recipe.
type notes struct {
	targets  counts
	budget   int
	items    map[string]seen
	launched bool
	stale    bool // sub-agents have worked since the latest look
}

var (
	wanted = regexp.MustCompile(`(\d+)x (\w+)`)
	budget = regexp.MustCompile(`budget: (\d+)`)
)

func readNotes(conversation []chat.Message) notes {
	n := notes{targets: counts{}, items: map[string]seen{}}
	goal, _, _ := strings.Cut(conversation[1].Content, "\n")
	for _, found := range wanted.FindAllStringSubmatch(goal, -1) {
		n.targets[found[2]], _ = strconv.Atoi(found[1])
	}
	n.budget, _ = strconv.Atoi(budget.FindStringSubmatch(conversation[1].Content)[1])
	for _, m := range conversation[2:] {
		var items []seen
		if m.Role == "assistant" {
			continue
		}
		n.stale = json.Unmarshal([]byte(m.Content), &items) != nil
		n.launched = n.launched || n.stale
		for _, item := range items {
			n.items[item.Item] = item
		}
	}
	return n
}

// closure adds an item and all that it is known to need.
func (n notes) closure(item string, into map[string]bool) map[string]bool {
	if known := n.items[item]; !into[item] && len(known.Recipes) > 0 && !known.IsBase {
		for ingredient := range known.Recipes[0].Ingredients {
			n.closure(ingredient, into)
		}
	}
	into[item] = true
	return into
}

// solver looks up recipes a level at a time, hands out parts that share no crafting, and crafts the rest.
func solver(actions string, recursive bool) func([]chat.Message) string {
	return func(conversation []chat.Message) string {
		n, needed := readNotes(conversation), map[string]bool{}
		for item := range n.targets {
			n.closure(item, needed)
		}
		items := slices.Sorted(maps.Keys(needed))
		if unknown := slices.DeleteFunc(slices.Clone(items), func(item string) bool { return n.items[item].Item != "" && !n.stale }); len(unknown) > 0 {
			return spell(actions, call{"get_info", map[string]any{"items": unknown}})
		}
		slices.SortStableFunc(items, func(a, b string) int { return n.items[b].Depth - n.items[a].Depth })
		var crafts, launches []call
		need, handedOut := maps.Clone(n.targets), map[string]bool{}
		for _, item := range items {
			known := n.items[item]
			if n.targets[item] == 0 {
				need[item] -= known.InInventory
			}
			if known.IsBase || need[item] <= 0 {
				continue
			}
			r, used := known.Recipes[0], counts{}
			times := (need[item] + r.Yield - 1) / r.Yield
			for ingredient, count := range r.Ingredients {
				used[ingredient] = times * count
				need[ingredient] += times * count
			}
			crafts = slices.Insert(crafts, 0, craftCall(used, item, times*r.Yield))

			part, steps := n.closure(item, map[string]bool{}), 2+known.Depth*known.Depth+known.Depth
			shared := slices.ContainsFunc(items, func(other string) bool { return part[other] && handedOut[other] && !n.items[other].IsBase })
			if recursive && !n.launched && n.targets[item] == 0 && !shared && len(launches) < 2 && 3*steps <= n.budget {
				launches = append(launches, launchCall(counts{item: need[item]}, steps))
				maps.Copy(handedOut, part)
			}
		}
		if launches != nil {
			return spell(actions, launches...)
		}
		return spell(actions, append(crafts, finishCall)...)
	}
}
