package textcraft

import (
	"cmp"
	"maps"
	"slices"
)

// maxCount bounds how many of an item there can be.
const maxCount = 1_000_000_000

// counts maps items to how many there are of each.
type counts map[string]int

func (c counts) items() []string { return slices.Sorted(maps.Keys(c)) }

type recipe struct {
	file   string // "" for a generated one
	result string
	yield  int
	slots  []slot
}

// slot is one kind of ingredient. One of its options supplies all of it.
type slot struct {
	name    string // an item, or a name that starts with tagPrefix or listPrefix
	count   int
	options []string
}

const tagPrefix, listPrefix = "tag:", "one_of:"

// way is a short way to an item: a recipe, and the option for each of its slots. A raw item has only depth 0.
type way struct {
	depth  int
	recipe *recipe
	picks  []string
}

// book holds recipes, and is not changed once made.
type book struct {
	recipes map[string][]*recipe // by result
	ways    map[string]way       // of every item
}

// newBook finds the ways, breadth first from the items that no recipe makes.
func newBook(recipes []*recipe) *book {
	b := &book{recipes: map[string][]*recipe{}, ways: map[string]way{}}
	users, picks := map[string][]*recipe{}, map[*recipe][]string{}
	for _, r := range recipes {
		b.recipes[r.result] = append(b.recipes[r.result], r)
		picks[r] = make([]string, len(r.slots))
		for _, s := range r.slots {
			for _, item := range s.options {
				users[item] = append(users[item], r)
			}
		}
	}
	spread := func(queue ...string) {
		for _, raw := range queue {
			b.ways[raw] = way{}
		}
		for ; len(queue) > 0; queue = queue[1:] {
			for _, r := range users[queue[0]] {
				if !b.has(r.result) && b.offer(queue[0], r, picks[r]) {
					queue = append(queue, r.result)
				}
			}
		}
	}
	ingredients := slices.Sorted(maps.Keys(users))
	spread(slices.DeleteFunc(slices.Clone(ingredients), func(item string) bool { return b.recipes[item] != nil })...)

	// What is left hangs on cycles, such as bar to block to bar. Their most used items count as raw.
	slices.SortStableFunc(ingredients, func(x, y string) int { return cmp.Compare(len(users[y]), len(users[x])) })
	for _, item := range ingredients {
		if !b.has(item) && b.onOpenCycle(item) {
			spread(item)
		}
	}
	return b
}

func (b *book) has(item string) bool {
	_, known := b.ways[item]
	return known
}

// offer picks item for the open slots of r that take it, and reports whether that completes a way.
func (b *book) offer(item string, r *recipe, picks []string) bool {
	depth := 0
	for i, s := range r.slots {
		if picks[i] == "" && slices.Contains(s.options, item) {
			picks[i] = item
		}
		depth = max(depth, b.ways[picks[i]].depth+1)
	}
	if slices.Contains(picks, "") {
		return false
	}
	b.ways[r.result] = way{depth, r, picks}
	return true
}

// onOpenCycle reports whether an item is its own ingredient, through items that have no way yet.
func (b *book) onOpenCycle(item string) bool {
	seen := map[string]bool{}
	for queue := []string{item}; len(queue) > 0 && !seen[item]; queue = queue[1:] {
		for _, next := range b.anyIngredients(queue[0]) {
			if !seen[next] && !b.has(next) {
				seen[next] = true
				queue = append(queue, next)
			}
		}
	}
	return seen[item]
}

// anyIngredients lists what any recipe for an item can take.
func (b *book) anyIngredients(item string) []string {
	var all []string
	for _, r := range b.recipes[item] {
		for _, s := range r.slots {
			all = append(all, s.options...)
		}
	}
	return all
}

// ingredientsFirst lists the targets and all that goes into them, each after its ingredients, cycles aside.
func ingredientsFirst(targets counts, ingredients func(item string) []string) []string {
	var order []string
	seen := map[string]bool{}
	var visit func(items []string)
	visit = func(items []string) {
		for _, item := range items {
			if !seen[item] {
				seen[item] = true
				visit(ingredients(item))
				order = append(order, item)
			}
		}
	}
	visit(targets.items())
	return order
}

// batches is how often a recipe is used to make at least count.
func (r *recipe) batches(count int) int { return (count + r.yield - 1) / r.yield }

// plan returns the crafts that make the targets by the book's ways, and the raw items that they use.
// It fails if a count would pass maxCount.
func (b *book) plan(targets counts) (steps []goldStep, raw counts, ok bool) {
	need, raw := maps.Clone(targets), counts{}
	for _, item := range slices.Backward(ingredientsFirst(targets, func(item string) []string { return b.ways[item].picks })) {
		w := b.ways[item]
		if need[item] > maxCount/2 { // leaves room for a spare stock, and for rounding up to whole batches
			return nil, nil, false
		}
		if w.recipe == nil {
			raw[item] = need[item]
			continue
		}
		times, used := w.recipe.batches(need[item]), counts{}
		for i, s := range w.recipe.slots {
			used[w.picks[i]] += times * s.count
			need[w.picks[i]] += times * s.count
		}
		steps = append(steps, goldStep{"craft", amount{item, times}, used, times * w.recipe.yield})
	}
	slices.Reverse(steps)
	return steps, raw, true
}

// lacking returns the items of which the stock may hold too few to make that many more of the targets.
// Where there is a choice of recipes or ingredients, every one counts.
func (b *book) lacking(targets, stock counts) map[string]bool {
	need, lacking := counts{}, map[string]bool{}
	for item, count := range targets {
		need[item] = stock[item] + count
	}
	for _, item := range slices.Backward(ingredientsFirst(targets, b.anyIngredients)) {
		short := min(need[item]-stock[item], maxCount)
		if short <= 0 {
			continue
		}
		lacking[item] = true
		most := counts{}
		for _, r := range b.recipes[item] {
			used := counts{}
			for _, s := range r.slots {
				for _, option := range s.options {
					used[option] += r.batches(short) * s.count
					most[option] = max(most[option], used[option])
				}
			}
		}
		for option, count := range most {
			need[option] += min(count, maxCount)
		}
	}
	return lacking
}

// reachable reports whether the kinds of items in the stock lead to a recipe for target, whatever their counts.
func (b *book) reachable(target string, stock counts) bool {
	made := map[string]bool{}
	atHand := func(item string) bool { return made[item] || stock[item] > 0 }
	usable := func(r *recipe) bool {
		return !slices.ContainsFunc(r.slots, func(s slot) bool { return !slices.ContainsFunc(s.options, atHand) })
	}
	order := ingredientsFirst(counts{target: 1}, b.anyIngredients)
	for grew := true; grew; {
		grew = false
		for _, item := range order {
			if !made[item] && slices.ContainsFunc(b.recipes[item], usable) {
				made[item], grew = true, true
			}
		}
	}
	return made[target]
}
