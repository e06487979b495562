package grpo_test

import (
	"context"
	"math"
	"slices"
	"strings"
	"testing"

	"lockstep"
	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/fixture"
	"lockstep/lora"
)

// replaying trains a real model on scripted answers, in a given number of ForwardBackward calls.
type replaying struct {
	grpo.Learner
	trainer  *engine.Trainer
	parts    int
	gradient []float32 // of the last optimizer step
}

func newReplaying(t *testing.T, parts int) *replaying {
	t.Helper()
	options := lockstep.Options{Device: "cpu", Limits: engine.Limits{Context: 128}}
	model, err := lockstep.Open(t.Context(), fixture.Load(t, "qwen3").Model, options)
	check(t, err)
	t.Cleanup(func() { check(t, model.Close()) })
	weights, err := lora.New(model.Engine.Sites(), lora.Config{Rank: 32, Alpha: 64})
	check(t, err)
	trainer, err := model.Engine.NewTrainer(t.Context(), weights)
	check(t, err)
	return &replaying{Learner: grpo.NewLearner(model.Engine, trainer), trainer: trainer, parts: parts}
}

func (r *replaying) Policy(ctx context.Context) (grpo.Policy, error) {
	policy, err := r.Learner.Policy(ctx)
	return replayingPolicy{policy}, err
}

func (r *replaying) ForwardBackward(ctx context.Context, data []engine.Datum, loss engine.Loss) (engine.Result, error) {
	if loss == nil {
		return r.Learner.ForwardBackward(ctx, data, nil)
	}
	var total engine.Result
	for part := range slices.Chunk(data, len(data)/r.parts) {
		first := len(total.Logprobs)
		result, err := r.Learner.ForwardBackward(ctx, part, func(datum int, dlogp, logp []float32) float64 {
			return loss(first+datum, dlogp, logp)
		})
		if err != nil {
			return total, err
		}
		total.Loss += result.Loss
		total.Logprobs = append(total.Logprobs, result.Logprobs...)
	}
	return total, nil
}

func (r *replaying) OptimStep(ctx context.Context, o engine.AdamW) (engine.Stats, error) {
	gradient, err := r.trainer.Gradient(ctx)
	if err != nil {
		return engine.Stats{}, err
	}
	r.gradient = gradient.Values
	return r.Learner.OptimStep(ctx, o)
}

// replayingPolicy gives the scripted answers the model's own logprobs.
type replayingPolicy struct{ grpo.Policy }

func (p replayingPolicy) Sample(ctx context.Context, r engine.Request) ([]engine.Completion, error) {
	completions, err := new(scripted).Sample(ctx, r)
	if err != nil {
		return nil, err
	}
	for i, completion := range completions {
		logprobs, err := p.Score(ctx, []engine.Datum{{Tokens: slices.Concat(r.Prompt, completion.Tokens)}})
		if err != nil {
			return nil, err
		}
		completions[i].Logprobs = logprobs[0][len(r.Prompt)-1:]
	}
	return completions, nil
}

func TestTheGradientDoesNotDependOnMicroBatches(t *testing.T) {
	// Rewards (1, 0, 0, 0) for 2, 5, 11 and 30 tokens.
	prompt := "1.|0.000|" + strings.Repeat("0", 11) + "|" + strings.Repeat("0", 30)
	var whole []float32
	for _, parts := range []int{1, 2, 4} {
		learner := newReplaying(t, parts)
		step := train(t, learner, byteChat{}, problemsOf(prompt), oneStep())[0]
		assertNear(t, "loss", []float64{step.Loss}, (-1.499700*2+0.499900*46)/48)
		if parts == 1 {
			whole = learner.gradient
		}
		var distance float64
		for i, value := range learner.gradient {
			distance = math.Hypot(distance, float64(value-whole[i]))
		}
		if !(distance < 1e-4*step.GradNorm) {
			t.Errorf("in %d parts, a gradient of norm %v is %v from the whole batch's", parts, step.GradNorm, distance)
		}
	}
}

func TestDefaultSettingsFavourTheBetterAnswer(t *testing.T) {
	learner := newReplaying(t, 1)
	config := grpo.DefaultConfig()
	config.MaxSteps = 2
	var margins []float32
	for _, step := range train(t, learner, byteChat{}, problemsOf("1|0"), config) {
		better, worse := step.Groups[0].Episodes[0].Sequences[0], step.Groups[0].Episodes[1].Sequences[0]
		margins = append(margins, better.Logprobs[3]-worse.Logprobs[3])
		if step.LogprobGap != 0 || (step.KL > 0) != (step.Number > 1) {
			t.Errorf("step %d: gap %v, KL %v", step.Number, step.LogprobGap, step.KL)
		}
	}
	if !(margins[1] > margins[0]) {
		t.Errorf("one step took the better answer's lead from %v to %v", margins[0], margins[1])
	}

	weights, err := learner.trainer.Weights(t.Context())
	check(t, err)
	for _, name := range []string{"model.layers.0.self_attn.q_proj", "model.layers.1.mlp.down_proj"} {
		if _, b := weights.Factors(name); !(slices.Max(b) > 0) {
			t.Errorf("B of %s is still zero", name)
		}
	}
}
