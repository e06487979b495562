package schedule

import (
	"math"
	"slices"
	"testing"

	"lockstep/engine"
)

func newPlan(t *testing.T, c Config, rows int) *Plan {
	t.Helper()
	plan, err := New(c, rows)
	if err != nil {
		t.Fatal(err)
	}
	return plan
}

func TestLength(t *testing.T) {
	tests := []struct{ epochs, maxSteps, want int }{{2, 0, 6}, {2, 4, 4}, {2, 9, 6}, {0, 9, 9}, {math.MaxInt, 5, 5}}
	for _, test := range tests {
		plan := newPlan(t, Config{BatchSize: 4, Epochs: test.epochs, MaxSteps: test.maxSteps, Decay: "constant"}, 10)
		if plan.Steps() != test.want {
			t.Errorf("%+v: got %d steps", test, plan.Steps())
		}
	}
}

func TestEveryEpochTakesEveryRowOnce(t *testing.T) {
	epoch := func(shuffle bool, seed uint64, number int) []int {
		plan := newPlan(t, Config{BatchSize: 4, Epochs: 2, Shuffle: shuffle, Seed: seed, Decay: "constant"}, 10)
		first := 3*number - 2
		return slices.Concat(plan.Batch(first), plan.Batch(first+1), plan.Batch(first+2))
	}
	inOrder := []int{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
	if got := epoch(false, 0, 2); !slices.Equal(got, inOrder) {
		t.Errorf("without shuffling, got %v", got)
	}
	seen := [][]int{inOrder}
	for _, order := range [][]int{epoch(true, 0, 1), epoch(true, 0, 2), epoch(true, 1, 1)} {
		repeated := slices.ContainsFunc(seen, func(other []int) bool { return slices.Equal(order, other) })
		if repeated || !slices.Equal(slices.Sorted(slices.Values(order)), inOrder) {
			t.Errorf("%v is not a new order of the rows", order)
		}
		seen = append(seen, order)
	}
}

func TestABatchDoesNotDependOnEarlierCalls(t *testing.T) {
	config := Config{BatchSize: 3, MaxSteps: 20, Shuffle: true, Seed: 7, Decay: "constant"}
	plan := newPlan(t, config, 7)
	for step := 1; step <= plan.Steps(); step++ {
		if got, want := plan.Batch(step), newPlan(t, config, 7).Batch(step); !slices.Equal(got, want) {
			t.Fatalf("step %d: got %v after the earlier steps, and %v alone", step, got, want)
		}
	}
}

func TestLearningRates(t *testing.T) {
	tests := map[string][]float64{
		"constant": {1, 2, 2, 2, 2, 2},
		"linear":   {1, 2, 2, 1.5, 1, 0.5},
		"cosine":   {1, 2, 2, 1.707107, 1, 0.292893},
	}
	for decay, rates := range tests {
		config := Config{BatchSize: 1, MaxSteps: 6, WarmupSteps: 2, Decay: decay, Optimizer: engine.AdamW{LearningRate: 2}}
		plan := newPlan(t, config, 1)
		for i, want := range rates {
			if got := plan.Optimizer(i + 1).LearningRate; !(math.Abs(got-want) < 1e-6) {
				t.Errorf("%s, step %d: got %v, want %v", decay, i+1, got, want)
			}
		}
	}
}

func TestSamplingSeedsDiffer(t *testing.T) {
	seen := map[uint64]bool{}
	for i := range 1000 {
		seen[SamplingSeed(uint64(i/100), i/10%10, i%10)] = true
	}
	if len(seen) != 1000 {
		t.Errorf("1000 triples of seed, step and group gave %d seeds", len(seen))
	}
}

func TestEpochsCanRepeatOneOrderOfWholeBatches(t *testing.T) {
	c := Config{BatchSize: 4, Epochs: 2, Shuffle: true, Decay: "constant"}
	usual := newPlan(t, c, 10)
	c.SameOrder, c.DropLast = true, true
	plan := newPlan(t, c, 10)
	if plan.Steps() != 4 || plan.Epoch(3) != 2 {
		t.Fatalf("there are %d steps, and the third is in epoch %d", plan.Steps(), plan.Epoch(3))
	}
	for step := 4; step >= 1; step-- {
		if got, want := plan.Batch(step), usual.Batch(2-step%2); !slices.Equal(got, want) {
			t.Errorf("step %d takes %v, want %v", step, got, want)
		}
	}
}
