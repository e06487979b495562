package textcraft

import (
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"

	"lockstep/agent"
)

type difficulty struct {
	name               string
	minDepth, maxDepth int
	share              int // of the tasks, among the difficulties in use
	maxWanted          int // the largest count of a target
}

// The first is used only if it is named, or if there is no other.
var difficulties = []difficulty{
	{"trivial", 1, 1, 25, 3},
	{"easy", 2, 3, 25, 3},
	{"medium", 4, 6, 35, 3},
	{"hard", 7, 9, 25, 2},
	{"extreme", 10, 12, 15, 2},
}

func checkDifficulties(key string, names []string) error {
	for _, name := range names {
		if !slices.ContainsFunc(difficulties, func(d difficulty) bool { return d.name == name }) {
			return fmt.Errorf("env.options.%s has %q: use trivial, easy, medium, hard or extreme", key, name)
		}
	}
	return nil
}

// pool is the targets of one difficulty, for training or held out.
type pool struct {
	difficulty
	items []string
}

func (p *plugin) Tasks(ctx context.Context) (train, heldOut []agent.Task, err error) {
	trainPools, heldOutPools := p.split()
	if train, err = p.draw(ctx, "train", trainStream, trainPools, p.TrainDifficulties, p.TrainTasks); err != nil {
		return nil, nil, err
	}
	heldOut, err = p.draw(ctx, "eval", evalStream, heldOutPools, p.EvalDifficulties, p.EvalTasks)
	return train, heldOut, err
}

// split holds out a fifth of each difficulty's targets, and one at least if there are two.
func (p *plugin) split() (train, heldOut []pool) {
	random := rand.New(rand.NewPCG(p.Seed, splitStream))
	for _, d := range difficulties {
		items := slices.DeleteFunc(slices.Sorted(maps.Keys(p.book.ways)), func(item string) bool {
			return p.book.ways[item].depth < d.minDepth || p.book.ways[item].depth > d.maxDepth
		})
		random.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
		kept := max(len(items)/5, min(len(items)/2, 1))
		train, heldOut = append(train, pool{d, items[kept:]}), append(heldOut, pool{d, items[:kept]})
	}
	return train, heldOut
}

// choose returns the pools that are named, or by default all that have targets.
func choose(use string, pools []pool, names []string) ([]pool, error) {
	var chosen []pool
	for _, p := range pools {
		named := slices.Contains(names, p.name)
		if named && len(p.items) == 0 {
			return nil, fmt.Errorf("env.options.%s_difficulties has %s, but too few items have a depth of %d to %d: name another", use, p.name, p.minDepth, p.maxDepth)
		}
		if named || len(names) == 0 && len(p.items) > 0 {
			chosen = append(chosen, p)
		}
	}
	if len(chosen) == 0 {
		return nil, fmt.Errorf("too few items can be crafted to make %s tasks: add recipes, or give tasks in data.train_file", use)
	}
	if len(names) == 0 && len(chosen) > 1 && chosen[0].difficulty == difficulties[0] {
		return chosen[1:], nil
	}
	return chosen, nil
}

func (p *plugin) draw(ctx context.Context, use string, stream uint64, pools []pool, names []string, count int) ([]agent.Task, error) {
	if count == 0 {
		return nil, nil
	}
	pools, err := choose(use, pools, names)
	if err != nil {
		return nil, err
	}
	var lots []pool
	for _, from := range pools {
		lots = append(lots, slices.Repeat([]pool{from}, from.share)...)
	}
	raws := slices.DeleteFunc(slices.Sorted(maps.Keys(p.book.ways)), func(item string) bool { return p.book.ways[item].depth > 0 })
	random := rand.New(rand.NewPCG(p.Seed, stream))
	tasks := make([]agent.Task, count)
	for i := range tasks {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		m, err := p.book.pose(random, lots[random.IntN(len(lots))], raws)
		if err != nil {
			return nil, err
		}
		tasks[i] = agent.Task{ID: fmt.Sprintf("textcraft.%s.%d", use, i), Goal: goalFor(m.Targets), MaxSteps: p.maxSteps}
		if tasks[i].Misc, err = json.Marshal(m); err != nil {
			return nil, err
		}
	}
	return tasks, nil
}

// pose draws a target, and stocks the raw items that it takes, up to half as many again, and up to 3 others.
func (b *book) pose(random *rand.Rand, from pool, raws []string) (misc, error) {
	item := from.items[random.IntN(len(from.items))]
	targets := counts{item: 1 + random.IntN(from.maxWanted)}
	gold, stock, ok := b.plan(targets)
	if !ok {
		return misc{}, fmt.Errorf("%s: %v takes more than %d of an ingredient: leave out the difficulty %s", b.ways[item].recipe.file, targets, maxCount/2, from.name)
	}
	for _, raw := range stock.items() {
		stock[raw] += random.IntN(stock[raw]/2 + 1)
	}
	for range random.IntN(4) {
		if other := raws[random.IntN(len(raws))]; stock[other] == 0 {
			stock[other] = 1 + random.IntN(5)
		}
	}
	return misc{targets, stock, gold, from.name, b.ways[item].depth, len(gold)}, nil
}
