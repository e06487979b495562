package main

import (
	"math"
	"reflect"
	"slices"
	"testing"

	"lockstep/internal/cuda/emulator"
)

func TestTwoEmulatedCardsTakeTheStepOfOne(t *testing.T) {
	emulator.Use(t)
	t.Setenv("LOCKSTEP_EMULATOR_DEVICES", "2")
	stepOn := func(cards string) (step, []episode) {
		w := newWorkspace(t)
		w.succeed("run", "--gpus", cards, "--adapter", w.Adapter, "engine.device=cuda", "engine.memory=512MiB",
			"trainer.max_steps=1")
		assertLearnsExactly(t, w.steps(), 1)
		return w.steps()[0], w.episodes()
	}
	one, want := stepOn("1")
	two, got := stepOn("0,1")
	for group := range 2 {
		if !slices.ContainsFunc(want, func(e episode) bool { return e.Group == group && e.Advantage != 0 }) {
			t.Fatalf("group %d has no gradient, so a sum over the cards is not tested", group)
		}
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("two cards sampled\n%+v\nand one\n%+v", got, want)
	}
	// Where the prompts start alike, one card adds their gradients before it rounds to bf16, and two cards after.
	difference := math.Abs(two.GradNorm/one.GradNorm - 1)
	t.Logf("the gradient norms differ by %.2g of %v", difference, one.GradNorm)
	if !(difference <= 1e-4) {
		t.Errorf("the gradient norm is %v on two cards, and %v on one", two.GradNorm, one.GradNorm)
	}
}
