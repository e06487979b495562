package textcraft

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

const (
	domains    = "mcoat" // an item's name starts with its domain's letter
	tiers      = 12
	mixingTier = 10 // from here up, further ingredients come from any domain
)

// Each use of the seed has a stream of its own, so that the number of tasks changes no recipe.
const (
	recipeStream = iota
	splitStream
	trainStream
	evalStream
)

// generateRecipes makes one recipe for each item. Its first ingredient is of the tier below, so an item's tier
// is its depth. Low tiers yield more, and high ones take one of each, which keeps the stocks of deep tasks small.
func generateRecipes(seed uint64, itemsPerTier int) []*recipe {
	random := rand.New(rand.NewPCG(seed, recipeStream))
	var recipes []*recipe
	for tier := 1; tier <= tiers; tier++ {
		for _, domain := range []byte(domains) {
			for number := range itemsPerTier {
				r := &recipe{result: itemName(domain, number, tier), yield: 1 + random.IntN(2)}
				if tier <= 2 {
					r.yield = 2 + random.IntN(4-tier)
				}
				kinds := min(tier, 2+random.IntN(1+tier/4))
				for kind := range min(kinds, 3) {
					from, below := domain, tier-1
					if kind > 0 {
						below -= random.IntN(min(tier, 4))
						if tier >= mixingTier {
							from = domains[random.IntN(len(domains))]
						}
					}
					item, count := itemName(from, random.IntN(itemsPerTier), below), 1
					if tier <= 4 {
						count += random.IntN(2)
					}
					r.add(slot{item, count, []string{item}})
				}
				recipes = append(recipes, r)
			}
		}
	}
	return recipes
}

// itemName says nothing of a recipe, so that a model has to look it up.
func itemName(domain byte, number, tier int) string {
	if tier == 0 {
		return fmt.Sprintf("raw_%c%d", domain, number)
	}
	return fmt.Sprintf("%c%d_i%d", domain, number, tier)
}

// add joins a slot to the recipe's slot of that name, if there is one.
func (r *recipe) add(s slot) {
	if i := slices.IndexFunc(r.slots, func(other slot) bool { return other.name == s.name }); i >= 0 {
		r.slots[i].count += s.count
		return
	}
	r.slots = append(r.slots, s)
}
