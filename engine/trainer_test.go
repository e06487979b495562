package engine

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"lockstep/lora"
)

var testAdamW = AdamW{LearningRate: 1e-2, Beta1: 0.9, Beta2: 0.95, Eps: 1e-8, GradClip: 1}

func TestASnapshotOutlivesLaterSteps(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	trainer := newTrainer(t, e)
	data := branchingData()[:1]
	before := must(trainer.Snapshot(t.Context()))(t)
	want := must(trainer.ForwardBackward(t.Context(), data, weightedSum))(t)
	// Far more steps than the plan has snapshots for: each frees the one before.
	for range 40 {
		must(trainer.OptimStep(t.Context(), testAdamW))(t)
		if now := must(trainer.ForwardBackward(t.Context(), data, weightedSum))(t); now.Loss >= want.Loss {
			t.Fatalf("the loss went from %v to %v", want.Loss, now.Loss)
		}
	}
	trainer.Close()
	assertSameBits(t, "old snapshot", must(e.Score(t.Context(), before, data))(t)[0], want.Logprobs[0])
	_, err := trainer.Snapshot(t.Context())
	assertErrorHas(t, err, "closed")
}

func TestSavedWeightsScoreLikeTheirTrainer(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	trainer := newTrainer(t, e)
	data := branchingData()[:1]
	must(trainer.ForwardBackward(t.Context(), data, weightedSum))(t)
	must(trainer.OptimStep(t.Context(), testAdamW))(t)
	want := must(trainer.ForwardBackward(t.Context(), data, nil))(t)
	loaded := must(e.NewSnapshot(t.Context(), must(trainer.Weights(t.Context()))(t)))(t)
	assertSameBits(t, "reloaded weights", must(e.Score(t.Context(), loaded, data))(t)[0], want.Logprobs[0])
}

func TestANonFiniteGradientLeavesTheWeights(t *testing.T) {
	trainer := newTrainer(t, startTiny(t, openDevice(t), nil))
	want := must(trainer.Weights(t.Context()))(t)
	must(trainer.ForwardBackward(t.Context(), branchingData(), func(_ int, dlogp, _ []float32) float64 {
		dlogp[0] = float32(math.Inf(1))
		return 0
	}))(t)
	_, err := trainer.OptimStep(t.Context(), testAdamW)
	assertErrorHas(t, err, "no step was taken")
	assertSameBits(t, "weights", must(trainer.Weights(t.Context()))(t).Values, want.Values)
	if stats := must(trainer.OptimStep(t.Context(), testAdamW))(t); stats.GradNorm != 0 {
		t.Errorf("a gradient of norm %v was left behind", stats.GradNorm)
	}
}

func TestCancellingDropsAPartialGradient(t *testing.T) {
	trainer := newTrainer(t, startTiny(t, openDevice(t), func(p *MemoryPlan) { p.BatchRows = 16 }))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	_, err := trainer.ForwardBackward(ctx, branchingData(), func(datum int, dlogp, logp []float32) float64 {
		cancel()
		return weightedSum(datum, dlogp, logp)
	})
	if !errors.Is(err, context.Canceled) {
		t.Fatalf("got error %v, want the cancellation", err)
	}
	if slices.Max(must(trainer.Gradient(t.Context()))(t).Values) != 0 {
		t.Error("part of the batch stayed in the gradient")
	}
}

func TestDataWithoutTargetsCostNothing(t *testing.T) {
	trainer := newTrainer(t, startTiny(t, openDevice(t), nil))
	data := []Datum{{}, {Tokens: []int32{1}}, {Tokens: []int32{1, 2}, Mask: []bool{false, false}}}
	result := must(trainer.ForwardBackward(t.Context(), data, weightedSum))(t)
	if result.Rows != 0 || result.Loss != 0 || len(result.Logprobs) != 3 || len(slices.Concat(result.Logprobs...)) != 0 {
		t.Errorf("got %+v, want three empty results", result)
	}
}

func TestAdaptersMustFitTheEngine(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	_, err := e.NewTrainer(t.Context(), randomAdapter(t, e, lora.Config{Rank: 33}))
	assertErrorHas(t, err, "rank 33")

	other := tinyConfig()
	other.FFN += 8
	_, err = e.NewSnapshot(t.Context(), must(lora.New(other.Sites(), lora.Config{Rank: 4, Alpha: 4}))(t))
	assertErrorHas(t, err, "another model")

	weights := randomAdapter(t, e, lora.Config{Rank: 32})
	for err = nil; err == nil; {
		_, err = e.NewSnapshot(t.Context(), weights)
	}
	assertErrorHas(t, err, "release snapshots")
}

func TestTruncatedWeightsAreRefused(t *testing.T) {
	e := startTiny(t, openDevice(t), nil)
	weights := randomAdapter(t, e, lora.Config{Rank: 4})
	weights.Values = weights.Values[:8]
	_, err := e.NewSnapshot(t.Context(), weights)
	assertErrorHas(t, err, "has 8 values")
}

func TestAPanickingLossIsAnError(t *testing.T) {
	trainer := newTrainer(t, startTiny(t, openDevice(t), nil))
	_, err := trainer.ForwardBackward(t.Context(), branchingData()[6:], func(int, []float32, []float32) float64 { panic("oops") })
	assertErrorHas(t, err, "the loss panicked: oops")
}

func TestACallKeepsItsSnapshotAlive(t *testing.T) {
	var snapshot *lora.Snapshot
	var e *Engine
	e = startTiny(t, onEmbed{openDevice(t), func(int) {
		snapshot.Release()
		if !e.adapters.Retain(snapshot) {
			t.Error("the snapshot died during the call")
		}
	}}, nil)
	snapshot = newSnapshot(t, e, lora.Config{Rank: 4})
	must(e.Score(t.Context(), snapshot, branchingData()[6:]))(t)
}
