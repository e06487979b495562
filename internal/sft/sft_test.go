package sft_test

import (
	"math"
	"slices"
	"testing"

	"lockstep"
	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/fixture"
	"lockstep/internal/schedule"
	"lockstep/internal/sft"
	"lockstep/lora"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// marked returns the example that trains tokens[from:to], and their logprobs according to PEFT.
func marked(s fixture.Sequence, from, to int) (sft.Example, []float64) {
	mask := slices.Concat(make([]bool, from), slices.Repeat([]bool{true}, to-from))
	return sft.Example{{Tokens: s.Tokens[:to], Mask: mask}}, s.Adapted[from-1 : to-1]
}

type list []sft.Example

func (l list) Len() int                               { return len(l) }
func (l list) Example(index int) (sft.Example, error) { return l[index], nil }

func TestTheLossIsTheMeanOverTheBatchsTokens(t *testing.T) {
	f := fixture.Load(t, "qwen3")
	short, shortLogprobs := marked(f.Short, 21, 23)
	long, longLogprobs := marked(f.Long, 12, 60)
	examples := list{short, long}
	var want float64
	for _, logp := range slices.Concat(shortLogprobs, longLogprobs) {
		want -= logp / 50
	}

	model, err := lockstep.Open(t.Context(), f.Model, lockstep.Options{Device: "cpu", Limits: engine.Limits{Context: 64}})
	check(t, err)
	defer func() { check(t, model.Close()) }()
	weights, err := lora.Read(f.Adapter, model.Engine.Sites())
	check(t, err)
	snapshot, err := model.Engine.NewSnapshot(t.Context(), weights)
	check(t, err)
	var sum, targets float64
	check(t, sft.Losses(t.Context(), grpo.NewPolicy(model.Engine, snapshot), examples, func(loss float64, count int) {
		sum += loss
		targets += float64(count)
	}))
	heldOut := sum / targets

	trainer, err := model.Engine.NewTrainer(t.Context(), weights)
	check(t, err)
	config := schedule.Config(grpo.DefaultConfig().Schedule)
	config.Epochs = 2
	plan, err := schedule.New(config, len(examples))
	check(t, err)
	var steps []sft.Step
	check(t, sft.Train(t.Context(), nil, trainer, examples, plan, 0, func(s sft.Step) error {
		steps = append(steps, s)
		return nil
	}))

	if !(math.Abs(heldOut-want) < 1e-4 && math.Abs(steps[0].Loss-want) < 1e-4) || steps[0].Targets != 50 {
		t.Errorf("got %v held out and %v in training over %d tokens, want %v over 50", heldOut, steps[0].Loss, steps[0].Targets, want)
	}
	if !(steps[1].Loss < steps[0].Loss) {
		t.Errorf("a step took the loss from %v to %v", steps[0].Loss, steps[1].Loss)
	}
}

func TestADocumentTrainsEachTokenOnceInAnyContext(t *testing.T) {
	text := []int32{1, 2, 3, 4, 5, 6, 7}
	for context := 2; context <= 10; context++ {
		var trained []int32
		for _, datum := range sft.Document(text, context) {
			if len(datum.Tokens) > context || datum.Mask[0] || slices.Contains(datum.Mask[1:], false) {
				t.Errorf("in a context of %d: %v", context, datum)
			}
			trained = append(trained, datum.Tokens[1:]...)
		}
		if !slices.Equal(trained, text[1:]) {
			t.Errorf("a context of %d trains %v", context, trained)
		}
	}
}
