package textcraft

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
)

var errNoRecipe = errors.New("no recipe makes")

// amount is a count of one item. Its JSON is [item, count].
type amount struct {
	item  string
	count int
}

func (a amount) MarshalJSON() ([]byte, error) { return json.Marshal([]any{a.item, a.count}) }

func (a *amount) UnmarshalJSON(text []byte) error {
	var pair []json.RawMessage
	if json.Unmarshal(text, &pair) != nil || len(pair) != 2 || json.Unmarshal(pair[0], &a.item) != nil || json.Unmarshal(pair[1], &a.count) != nil {
		return errors.New("target must be a pair of an item's name and a whole number")
	}
	return nil
}

// check refuses a count that is out of range.
func (c counts) check() error {
	for _, item := range c.items() {
		if c[item] < 1 || c[item] > maxCount {
			return fmt.Errorf("the count of %.80q is %d: use 1 to %d", item, c[item], maxCount)
		}
	}
	return nil
}

// String lists counts as a goal does.
func (c counts) String() string {
	var parts []string
	for _, item := range c.items() {
		parts = append(parts, fmt.Sprintf("%dx %s", c[item], item))
	}
	return strings.Join(parts, ", ")
}

// craft turns ingredients from the stock into the target, or changes nothing and says why.
func (b *book) craft(stock, ingredients counts, target amount) error {
	if err := errors.Join(ingredients.check(), counts{target.item: target.count}.check()); err != nil {
		return err
	}
	if err := b.match(ingredients, target); err != nil {
		return err
	}
	for _, item := range ingredients.items() {
		if stock[item] < ingredients[item] {
			return fmt.Errorf("that takes %dx %s, and the inventory has %d", ingredients[item], item, stock[item])
		}
	}
	if stock[target.item]+target.count > maxCount {
		return fmt.Errorf("the inventory holds at most %d of an item", maxCount)
	}
	stock.apply(ingredients, target)
	return nil
}

// apply takes away what a craft used, and adds what it made.
func (c counts) apply(used counts, made amount) {
	c[made.item] += made.count
	for item, count := range used {
		if c[item] -= count; c[item] == 0 {
			delete(c, item)
		}
	}
}

// match looks for a recipe that makes the target of exactly these ingredients.
func (b *book) match(ingredients counts, target amount) error {
	var reasons []string
	for _, r := range b.recipes[target.item] {
		if target.count%r.yield != 0 {
			reasons = append(reasons, fmt.Sprintf("makes %d at a time, so the count must be a multiple of that", r.yield))
			continue
		}
		times := target.count / r.yield
		if fill(r.slots, times, maps.Clone(ingredients)) {
			return nil
		}
		wanted := counts{}
		for _, s := range r.slots {
			wanted[s.name] = times * s.count
		}
		reasons = append(reasons, fmt.Sprintf("takes exactly %v to make %d", wanted, target.count))
	}
	if reasons == nil {
		return fmt.Errorf("%w %.80q", errNoRecipe, target.item)
	}
	return fmt.Errorf("a recipe for %s %s", target.item, strings.Join(reasons, "; another "))
}

// fill reports whether the slots can use up left exactly. An item may serve several slots, as when a recipe
// names both it and its tag, so a wrong choice is taken back.
func fill(slots []slot, times int, left counts) bool {
	if len(left) > len(slots) || len(slots) == 0 {
		return len(left) == 0
	}
	need := times * slots[0].count
	return slices.ContainsFunc(slots[0].options, func(item string) bool {
		had := left[item]
		if had < need {
			return false
		}
		if left[item] -= need; left[item] == 0 {
			delete(left, item)
		}
		filled := fill(slots[1:], times, left)
		left[item] = had
		return filled
	})
}
