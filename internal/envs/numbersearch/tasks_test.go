package numbersearch

import (
	"fmt"
	"math"
	"reflect"
	"strings"
	"testing"

	"lockstep/agent"
	"lockstep/internal/envs"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, options string) envs.Plugin {
	t.Helper()
	p, err := Open(t.Context(), envs.Options{Settings: []byte(options)})
	must(t, err)
	return p
}

func tasks(t *testing.T, options string) (train, heldOut []agent.Task) {
	t.Helper()
	train, heldOut, err := open(t, options).Tasks(t.Context())
	must(t, err)
	return train, heldOut
}

func TestTheTwoSplitsCanShareOutEveryTaskOfARange(t *testing.T) {
	want := map[puzzle]bool{}
	for low := -2; low <= 7; low++ {
		for high := low + 1; high <= 7; high++ {
			for target := low; target <= high; target++ {
				if (low < target || target == -2) && (target < high || target == 7) {
					want[puzzle{low, high, target}] = true
				}
			}
		}
	}
	const options = `{"low": -2, "high": 7, "eval_tasks": 38, "train_tasks": %d}`
	train, heldOut := tasks(t, fmt.Sprintf(options, len(want)-38))
	got, ids := map[puzzle]bool{}, map[string]bool{}
	for _, task := range append(train, heldOut...) {
		z, err := puzzleOf(task)
		must(t, err)
		got[z], ids[task.ID] = true, true
	}
	if len(heldOut) != 38 || len(train) != len(want)-38 || len(ids) != len(want) || !reflect.DeepEqual(got, want) {
		t.Errorf("%d and %d tasks have %d ids and %d puzzles, want %d", len(train), len(heldOut), len(ids), len(got), len(want))
	}
	_, _, err := open(t, fmt.Sprintf(options, len(want)-37)).Tasks(t.Context())
	if !strings.Contains(fmt.Sprint(err), fmt.Sprintf("only %d different tasks", len(want))) {
		t.Errorf("one task too many gives %v", err)
	}
}

func TestTasksFollowTheSeed(t *testing.T) {
	train, heldOut := tasks(t, "")
	if len(train) != 1000 || len(heldOut) != 100 {
		t.Errorf("there are %d and %d tasks", len(train), len(heldOut))
	}
	if _, same := tasks(t, ""); !reflect.DeepEqual(same, heldOut) {
		t.Error("they differ from one time to the next")
	}
	if _, other := tasks(t, `{"seed": 1}`); reflect.DeepEqual(other, heldOut) {
		t.Error("the seed did not change them")
	}
}

// Targets near an end have few tasks, which are soon drawn: a split by the order of drawing gives one side most of them.
func TestTheSplitsOfANarrowRangeAreAlike(t *testing.T) {
	nearAnEnd := func(tasks []agent.Task) (share float64) {
		for _, task := range tasks {
			z, err := puzzleOf(task)
			must(t, err)
			if z.target < 4 || z.target > 27 {
				share += 1 / float64(len(tasks))
			}
		}
		return share
	}
	train, heldOut := tasks(t, `{"high": 31, "train_tasks": 3500, "eval_tasks": 1500}`)
	// The standard error of the difference is 0.008.
	if a, b := nearAnEnd(train), nearAnEnd(heldOut); math.Abs(a-b) > 0.03 {
		t.Errorf("%.3f of the training targets are near an end, and %.3f of the held-out ones", a, b)
	}
}

func TestBadOptionsAreNamed(t *testing.T) {
	for options, want := range map[string]string{
		`{"low": 5, "high": 5}`:   "make high the larger",
		`{"high": 1000000001}`:    "must be from -1000000000 to 1000000000",
		`{"max_steps": -1}`:       "env.options.max_steps",
		`{"train_tasks": 0}`:      "env.options.train_tasks",
		`{"eval_tasks": 1000001}`: "env.options.eval_tasks",
		`{"hihg": 9}`:             "env.options.hihg",
	} {
		if _, err := Open(t.Context(), envs.Options{Settings: []byte(options)}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %q", options, err, want)
		}
	}
}

func TestARowKeepsItsGoalAndBudgetOrGetsThem(t *testing.T) {
	const misc, goal = `"misc": {"low": 1, "high": 8, "target": 8}`, "Find the hidden number from 1 to 8."
	for _, c := range []struct {
		options, row, goal string
		steps              int
	}{
		{``, `{` + misc + `}`, goal, 4},
		{`{"max_steps": 2}`, `{` + misc + `}`, goal, 2},
		{`{"max_steps": 2}`, `{"goal": "Mine.", "max_steps": 1, "fork_strategy": "subtask", ` + misc + `}`, "Mine.", 1},
	} {
		if task, err := open(t, c.options).ReadTask([]byte(c.row)); err != nil || task.Goal != c.goal || task.MaxSteps != c.steps {
			t.Errorf("%+v gives %+v, %v", c, task, err)
		}
	}
}

func TestBadRowsAreRefused(t *testing.T) {
	for misc, want := range map[string]string{
		`null`:                                 "needs a misc like",
		`{"low": 0, "high": 9}`:                "needs a misc like",
		`{"low": 0, "high": 9, "target": "4"}`: "misc.target must be a whole number",
		`{"low": 0, "high": 9, "target": 10}`:  "misc.target is 10",
		`{"low": -9000000000000000000, "high": 9000000000000000000, "target": 1}`: "misc.low and misc.high must be",
	} {
		if _, err := open(t, "").ReadTask([]byte(`{"misc": ` + misc + `}`)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%s gives %v, want %q", misc, err, want)
		}
	}
}
