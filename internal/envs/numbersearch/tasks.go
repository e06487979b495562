package numbersearch

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"

	"lockstep/agent"
	"lockstep/internal/envs"
)

// puzzle is a task's misc. The model is told low and high.
type puzzle struct{ low, high, target int }

func puzzleOf(t agent.Task) (puzzle, error) {
	var misc struct {
		Low    *int `json:"low"`
		High   *int `json:"high"`
		Target *int `json:"target"`
	}
	if err := envs.ReadMisc(t, &misc); err != nil {
		return puzzle{}, err
	}
	if misc.Low == nil || misc.High == nil || misc.Target == nil {
		return puzzle{}, errors.New(`a number-search task needs a misc like {"low": 1, "high": 9, "target": 4}`)
	}
	z := puzzle{*misc.Low, *misc.High, *misc.Target}
	if z.low < -maxNumber || z.high > maxNumber {
		return puzzle{}, fmt.Errorf("misc.low and misc.high must be from %d to %d", -maxNumber, maxNumber)
	}
	if z.target < z.low || z.target > z.high {
		return puzzle{}, fmt.Errorf("misc.target is %d: make it from misc.low (%d) to misc.high (%d)", z.target, z.low, z.high)
	}
	return z, nil
}

func (p *plugin) ReadTask(record json.RawMessage) (agent.Task, error) {
	t, err := envs.ReadTask(record)
	if err != nil {
		return agent.Task{}, err
	}
	z, err := puzzleOf(t)
	if err != nil {
		return agent.Task{}, err
	}
	return p.complete(t, z), nil
}

// complete gives a task the goal and the budget that it lacks.
func (p *plugin) complete(t agent.Task, z puzzle) agent.Task {
	t.Goal = cmp.Or(t.Goal, fmt.Sprintf("Find the hidden number from %d to %d.", z.low, z.high))
	t.MaxSteps = cmp.Or(t.MaxSteps, p.MaxSteps, bits.Len(uint(z.high-z.low+1)))
	return t
}

func (p *plugin) Tasks(context.Context) (train, heldOut []agent.Task, err error) {
	// A task is three different numbers, or two with the target at an end of the range.
	n := float64(p.High - p.Low + 1)
	if possible := n*(n-1)*(n-2)/6 + 2*(n-1); possible < float64(p.TrainTasks+p.EvalTasks) {
		return nil, nil, fmt.Errorf("the numbers from %d to %d make only %.0f different tasks: raise env.options.high, "+
			"or lower env.options.train_tasks (%d) and env.options.eval_tasks (%d)",
			p.Low, p.High, possible, p.TrainTasks, p.EvalTasks)
	}
	random, taken := rand.New(rand.NewPCG(p.Seed, 0)), map[puzzle]bool{}
	var puzzles []puzzle
	for len(puzzles) < p.TrainTasks+p.EvalTasks {
		if z := p.draw(random); !taken[z] {
			taken[z] = true
			puzzles = append(puzzles, z)
		}
	}
	// In a narrow range the likely puzzles run out first, so the early draws are unlike the late ones.
	random.Shuffle(len(puzzles), func(i, j int) { puzzles[i], puzzles[j] = puzzles[j], puzzles[i] })
	return p.tasks("train", puzzles[:p.TrainTasks]), p.tasks("val", puzzles[p.TrainTasks:]), nil
}

func (p *plugin) tasks(split string, puzzles []puzzle) (tasks []agent.Task) {
	for i, z := range puzzles {
		tasks = append(tasks, p.complete(agent.Task{
			ID:   fmt.Sprintf("number_search.%s.%d", split, i),
			Misc: fmt.Appendf(nil, `{"low": %d, "high": %d, "target": %d}`, z.low, z.high, z.target),
		}, z))
	}
	return tasks
}

// draw picks a target, and then a bound on each side of it where there is room.
func (p *plugin) draw(random *rand.Rand) puzzle {
	target := p.Low + random.IntN(p.High-p.Low+1)
	z := puzzle{target, target, target}
	if target > p.Low {
		z.low -= 1 + random.IntN(target-p.Low)
	}
	if target < p.High {
		z.high += 1 + random.IntN(p.High-target)
	}
	return z
}
