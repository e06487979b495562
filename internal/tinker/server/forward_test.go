package server

import (
	"math"
	"net/http"
	"slices"
	"testing"

	"lockstep/internal/tinker/store"
	"lockstep/internal/tinker/wire"
)

func near(t *testing.T, got, want, tolerance float64) {
	t.Helper()
	if !(math.Abs(got-want) <= tolerance*max(1, math.Abs(want))) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestANewModelScoresAsTransformersDoes(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	expected := l.fixture.Short
	inJSON := l.run(l.backward(textDatum(expected.Tokens...)))
	var sum float64
	for i, want := range expected.Base {
		near(t, float64(inJSON.Logprobs[0].Floats[i]), want, 1e-4)
		sum -= want
	}
	near(t, inJSON.Metrics[wire.MetricLoss], sum, 1e-4)
	l.protobuf = true
	same(t, l.run(l.backward(textDatum(expected.Tokens...))), inJSON)
}

// Each loss must give the gradient of the cross entropy whose weights are minus its derivative, which is also
// how the SDK sends a custom loss. The ratios are below, inside and above every clipping range.
func TestLossesFollowTheirFormulas(t *testing.T) {
	ratios, advantages := []float64{0.5, 1.1, 5}, []float32{-1, 2, 0.5}
	clipped := func(low, high float64) func(p, q, a float64) (float64, float64) {
		return func(p, q, a float64) (float64, float64) {
			c := min(max(math.Exp(p-q), low), high)
			return -c * a * p, c * a
		}
	}
	u := newRig(t, Limits{}).newUser("a")
	for _, c := range []struct {
		loss     string
		settings map[string]float64
		formula  func(p, q, a float64) (loss, weight float64)
	}{
		{wire.ImportanceSampling, nil, func(p, q, a float64) (float64, float64) { return -math.Exp(p-q) * a, math.Exp(p-q) * a }},
		{wire.PPO, nil, func(p, q, a float64) (float64, float64) {
			r := math.Exp(p - q)
			if bound := min(max(r, 0.8), 1.2); bound*a < r*a {
				return -bound * a, 0
			}
			return -r * a, r * a
		}},
		{wire.CISPO, nil, clipped(0, 4)},
		{wire.CISPO, map[string]float64{wire.ClipLow: 0.7, wire.ClipHigh: 2}, clipped(0.7, 2)},
		{wire.DRO, map[string]float64{wire.Beta: 0.3}, func(p, q, a float64) (float64, float64) {
			return -a*p + 0.15*(p-q)*(p-q), a - 0.3*(p-q)
		}},
	} {
		l, twin := u.newLearner(), u.newLearner()
		datum, weighted, sampled := textDatum(5, 6, 7, 8), textDatum(5, 6, 7, 8), new(wire.Tensor)
		var want float64
		for i, p := range l.probe() {
			sampled.Floats = append(sampled.Floats, p-float32(math.Log(ratios[i])))
			loss, weight := c.formula(float64(p), float64(sampled.Floats[i]), float64(advantages[i]))
			want, weighted.Inputs[wire.Weights].Floats[i] = want+loss, float32(weight)
		}
		datum.Inputs[wire.Logprobs], datum.Inputs[wire.Advantages] = sampled, &wire.Tensor{Floats: advantages}
		for _, onlyScores := range []bool{true, false} {
			request := wire.ForwardRequest{Turn: l.next(), Loss: c.loss, LossConfig: c.settings, Data: []wire.Datum{datum, datum}, ForwardOnly: onlyScores}
			near(t, l.run(request).Metrics[wire.MetricLoss], 2*want, 1e-9)
		}
		twin.run(twin.backward(weighted, weighted))
		near(t, l.gradNorm(), twin.gradNorm(), 1e-6)
	}
}

func TestSeveralTargetsAPosition(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	l.protobuf = true
	l.train()
	flat := l.probe()
	shape := []int64{3, 2}
	datum := wire.Datum{Input: wire.ModelInput{5, 6, 7}, Inputs: map[string]*wire.Tensor{
		wire.TargetTokens: {Ints: []int64{6, wire.NoTarget, 9, 7, 8, 8}, Shape: shape},
		wire.Weights:      {Ints: []int64{2, 3}, Shape: shape, RowStarts: []int64{0, 0, 1, 2}, Columns: []int64{1, 0}},
	}}
	result := l.run(l.backward(datum, textDatum(5, 6, 7, 8)))
	got := result.Logprobs[0].Floats
	same(t, result.Logprobs[0].Shape, shape)
	same(t, got, []float32{flat[0], 0, got[2], flat[1], flat[2], flat[2]})
	same(t, result.Logprobs[1], &wire.Tensor{Floats: flat, Shape: []int64{3}})
	near(t, result.Metrics[wire.MetricLoss], -float64(flat[0]+3*flat[1]+4*flat[2]), 1e-6)
}

func TestFaultyDataIsNamed(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	l.protobuf = true
	with := func(name string, tensor *wire.Tensor) wire.Datum {
		d := textDatum(1, 2, 3)
		if d.Inputs[name] = tensor; tensor == nil {
			delete(d.Inputs, name)
		}
		return d
	}
	huge := &wire.Tensor{Ints: []int64{}, Shape: []int64{2, math.MaxInt32}, RowStarts: []int64{0, 0, 0}}
	for reason, d := range map[string]wire.Datum{
		"context holds 1 to 128":   textDatum(slices.Repeat([]int32{1}, tinyContext+2)...),
		"its input has token 9999": textDatum(9999, 1),
		"has token 4294967297":     with(wire.TargetTokens, &wire.Tensor{Ints: []int64{1, 1<<32 + 1}}),
		"has 1 rows of 1":          with(wire.TargetTokens, &wire.Tensor{Ints: []int64{1}}),
		"2147483647 columns":       with(wire.TargetTokens, huge),
		"weights has 2 rows of 2":  with(wire.Weights, huge),
		"lack weights":             with(wire.Weights, nil),
		"must be finite":           with(wire.Weights, &wire.Tensor{Floats: []float32{1, float32(math.Inf(1))}}),
	} {
		failure := l.outcome(l.start("forward_backward", l.backward(textDatum(1, 2), d)), nil)
		mentions(t, failure, "sequence 1: ")
		mentions(t, failure, reason)
	}
	request := l.backward(textDatum(1, 2))
	request.LossConfig = map[string]float64{"clip_low": 0.2}
	mentions(t, l.outcome(l.start("forward_backward", request), nil), `unknown key "clip_low"`)
	same(t, l.gradNorm(), 0.0)
	l.run(l.backward(textDatum(slices.Repeat([]int32{1}, tinyContext+1)...)))
}

func TestOnlyTheChosenPartsLearn(t *testing.T) {
	u := newRig(t, Limits{}).newUser("a")
	off := new(false)
	request := wire.CreateModelRequest{NewModel: u.nextModel(), LoRA: &wire.LoRAConfig{Rank: 2, TrainAttn: off, TrainMLP: off}}
	created := u.start("create_model", request)
	same(t, u.start("create_model", request), created)
	l := &learner{user: u, id: created.ModelID}
	before := l.probe()
	l.train()
	if after := l.probe(); after[2] <= before[2] {
		t.Errorf("the head alone took the logprob from %v to %v", before[2], after[2])
	}
	l.save("save_weights", wire.SaveRequest{Name: "head"})
	same(t, u.options.Store.Checkpoints("a")[0].Shape, store.Shape{Rank: 2, Head: true})

	for reason, config := range map[string]*wire.LoRAConfig{
		"at least one": {Rank: 2, TrainAttn: off, TrainMLP: off, TrainUnembed: off},
		"takes 1 to":   {Rank: 1 << 30},
		"router":       {Rank: 2, Targets: []string{"router"}},
		"only LoRA":    nil,
	} {
		u.isRefused("create_model", wire.CreateModelRequest{NewModel: u.nextModel(), LoRA: config}, http.StatusBadRequest, reason)
	}
	request.BaseModel = "other"
	u.isRefused("create_model", request, http.StatusBadRequest, `has the base model \"tiny\"`)
	same(t, u.Stats().Models, 1)
}

func TestASamplerScoresBatches(t *testing.T) {
	l := newRig(t, Limits{}).newUser("a").newLearner()
	l.train()
	request := wire.ForwardRequest{Turn: wire.Turn{ModelID: l.ephemeral("")}, Loss: wire.CrossEntropy, Data: []wire.Datum{textDatum(5, 6, 7, 8)}}
	l.isRefused("forward_backward", request, http.StatusBadRequest, "no gradient")
	request.ForwardOnly = true
	same(t, l.run(request).Logprobs[0].Floats, l.probe())
}
