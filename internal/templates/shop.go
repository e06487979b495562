package templates

import (
	"fmt"
	"math/rand/v2"
	"strings"
)

// The task of rl-tools: say how many of an item a shop has. Only the tool knows, and the counts are
// drawn afresh for every row, so there is nothing to learn by heart.
const (
	shopWarmupRows = 40
	shopTrainRows  = 600
	shopDevRows    = 64
	shopTestRows   = 200

	itemsInAShop = 4

	shopCities = "Accra Athens Austin Berlin Boston Cairo Dallas Delhi Denver Dublin Geneva Havana Kyoto Lagos Leeds " +
		"Lima Lisbon London Lyon Madrid Manila Miami Milan Munich Naples Oslo Ottawa Paris Perth Porto Prague Quito " +
		"Rome Seoul Sydney Tokyo Tunis Venice Vienna Warsaw"
	shopItems = "bags bells belts boots bowls brushes candles chairs clocks cups desks drums flags forks hats " +
		"lamps maps mirrors pens plates ropes spoons tents towels"
)

// shopQuestion is what a row asks about.
type shopQuestion struct{ city, item string }

// shopData gives each pair of a city and an item to one file only.
func shopData() files {
	random := rand.New(rand.NewPCG(3, 4))
	var questions []shopQuestion
	for city := range strings.FieldsSeq(shopCities) {
		for item := range strings.FieldsSeq(shopItems) {
			questions = append(questions, shopQuestion{city, item})
		}
	}
	shuffle(random, questions)

	rows := func(count int, row func(shopQuestion, *rand.Rand) string) (lines []byte) {
		for _, question := range questions[:count] {
			lines = fmt.Appendln(lines, row(question, random))
		}
		questions = questions[count:]
		return lines
	}
	data := files{}
	data["test.jsonl"] = rows(shopTestRows, shopQuestion.problem)
	data["dev.jsonl"] = rows(shopDevRows, shopQuestion.problem)
	data["train.jsonl"] = rows(shopTrainRows, shopQuestion.problem)
	data["warmup.jsonl"] = rows(shopWarmupRows, shopQuestion.demonstration)
	return data
}

func shopWordings() []string {
	return []string{
		"How many {item} are in {city}?",
		"Count the {item} in {city}.",
		"{city} has how many {item}?",
		"Does {city} have {item}? How many?",
	}
}

func (q shopQuestion) in(wording string) string {
	return strings.NewReplacer("{city}", q.city, "{item}", q.item).Replace(wording)
}

// demonstration is a solved conversation of the simplest kind: one wording, and a shop with one item.
func (q shopQuestion) demonstration(random *rand.Rand) string {
	count := 10 + random.IntN(90)
	return fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}, `+
		`{"role": "assistant", "content": "", "tool_calls": `+
		`[{"id": "call_1", "type": "function", "function": {"name": "stock", "arguments": %q}}]}, `+
		`{"role": "tool", "tool_call_id": "call_1", "content": %q}, `+
		`{"role": "assistant", "content": "%d"}]}`,
		q.in(shopWordings()[0]), fmt.Sprintf(`{"city": %q}`, q.city), fmt.Sprintf(`{%q: %d}`, q.item, count), count)
}

// problem is a question in any wording, about a shop with several items.
func (q shopQuestion) problem(random *rand.Rand) string {
	items := []string{q.item}
	for _, item := range shuffle(random, strings.Fields(shopItems)) {
		if item != q.item && len(items) < itemsInAShop {
			items = append(items, item)
		}
	}
	var entries []string
	counts := random.Perm(90)
	for i, item := range items {
		entries = append(entries, fmt.Sprintf("%q: %d", item, 10+counts[i]))
	}
	return fmt.Sprintf(`{"messages": [{"role": "user", "content": %q}], "rewards": ["correct"], `+
		`"metadata": {"shops": {%q: {%s}}, "answer": %d}}`,
		q.in(pick(random, shopWordings())), q.city, strings.Join(shuffle(random, entries), ", "), 10+counts[0])
}

// shuffle reorders list in place, and returns it.
func shuffle[T any](random *rand.Rand, list []T) []T {
	random.Shuffle(len(list), func(i, j int) { list[i], list[j] = list[j], list[i] })
	return list
}

func pick[T any](random *rand.Rand, list []T) T {
	return list[random.IntN(len(list))]
}
