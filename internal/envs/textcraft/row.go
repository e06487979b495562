package textcraft

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"lockstep/agent"
	"lockstep/internal/envs"
)

const recipesHint = "env.options.recipes must be the folder that the task was made for, and env.options.tags must list any items that its tags lack"

// misc is a task's own part, as in Platoon's files.
type misc struct {
	Targets    counts     `json:"target_items"`
	Stock      counts     `json:"initial_inventory"`
	Gold       []goldStep `json:"gold_trajectory,omitempty"`
	Difficulty string     `json:"difficulty,omitempty"`
	Depth      int        `json:"max_depth,omitempty"`
	Crafts     int        `json:"num_craft_steps,omitempty"`
}

// goldStep is one craft of a known solution.
type goldStep struct {
	Action      string `json:"action"`
	Target      amount `json:"target"` // its count is how often the recipe is used
	Ingredients counts `json:"ingredients"`
	Made        int    `json:"result_count"`
}

func goalFor(targets counts) string { return fmt.Sprintf("Craft %v.", targets) }

func (b *book) checkTargets(targets counts) error {
	if len(targets) == 0 {
		return errors.New("name at least one item, as {item: count}")
	}
	for _, item := range targets.items() {
		if b.recipes[item] == nil {
			return fmt.Errorf("%w %.80q", errNoRecipe, item)
		}
	}
	return targets.check()
}

// withoutZeros drops what a table leaves for the items of its other rows.
func withoutZeros(c counts) counts {
	kept := counts{}
	for item, count := range c {
		if count != 0 {
			kept[item] = count
		}
	}
	return kept
}

func (p *plugin) readMisc(t agent.Task) (misc, error) {
	var m misc
	if err := envs.ReadMisc(t, &m); err != nil {
		return m, err
	}
	m.Targets, m.Stock = withoutZeros(m.Targets), withoutZeros(m.Stock)
	if err := p.book.checkTargets(m.Targets); err != nil {
		if errors.Is(err, errNoRecipe) {
			err = fmt.Errorf("%w; %s", err, recipesHint)
		}
		return m, fmt.Errorf("misc.target_items: %w", err)
	}
	if err := m.Stock.check(); err != nil {
		return m, fmt.Errorf("misc.initial_inventory: %w", err)
	}
	return m, nil
}

func (p *plugin) ReadTask(record json.RawMessage) (agent.Task, error) {
	t, err := envs.ReadTask(record)
	if err != nil {
		return t, err
	}
	m, err := p.readMisc(t)
	if err != nil {
		return t, err
	}
	if added := p.book.omitted(m.Gold); len(added) > 0 {
		p.restocked.Do(func() {
			_, _ = fmt.Fprintf(p.output, "textcraft: some tasks were made without the ingredients that have alternatives, which are added to their inventories (first: %v)\n", added)
		})
		for item, count := range added {
			m.Stock[item] = min(m.Stock[item]+count, maxCount)
		}
		m.Gold = nil // it no longer fits, and would add them again if the task were saved and read
		if t.Misc, err = json.Marshal(m); err != nil {
			return t, err
		}
	}
	for _, item := range m.Targets.items() {
		if !p.book.reachable(item, m.Stock) {
			return t, fmt.Errorf("%s cannot be crafted from misc.initial_inventory; %s", item, recipesHint)
		}
	}
	t.Goal, t.MaxSteps = cmp.Or(t.Goal, goalFor(m.Targets)), cmp.Or(t.MaxSteps, p.maxSteps)
	return t, nil
}

// omitted returns what a solution lacks because Platoon drops every ingredient that is a list of alternatives.
func (b *book) omitted(gold []goldStep) counts {
	added := counts{}
	for _, step := range gold {
		times, used := step.Target.count, withoutZeros(step.Ingredients)
		if times < 1 || times > maxCount || b.match(used, amount{step.Target.item, step.Made}) == nil {
			continue
		}
		for _, r := range b.recipes[step.Target.item] {
			isList := func(s slot) bool { return strings.HasPrefix(s.name, listPrefix) }
			if !fill(slices.DeleteFunc(slices.Clone(r.slots), isList), times, maps.Clone(used)) {
				continue
			}
			for _, s := range r.slots {
				if isList(s) {
					added[s.options[0]] = min(added[s.options[0]]+times*s.count, maxCount)
				}
			}
			break
		}
	}
	return added
}
