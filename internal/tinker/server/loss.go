package server

import (
	"maps"
	"math"
	"slices"

	"lockstep/engine"
	"lockstep/internal/tinker/wire"
)

// objective is a loss with its settings.
type objective struct {
	required, optional []string // inputs beside the target tokens
	token              func(logp float64, t terms) (loss, dlogp float64)
	low, high, beta    float64
	temperature        float32
	fresh              bool
}

// lossInputs has a value for each of a datum's targets, or none if the datum lacks that input.
type lossInputs struct{ weights, sampled, advantages, low, high []float32 }

// terms is all that one token's loss depends on, beside its logprob.
type terms struct{ weight, sampled, advantage, low, high, beta float64 }

func (o objective) termsAt(in lossInputs, target int) terms {
	at := func(values []float32, fallback float64) float64 {
		if values == nil {
			return fallback
		}
		return float64(values[target])
	}
	return terms{
		weight: at(in.weights, 0), sampled: at(in.sampled, 0), advantage: at(in.advantages, 0),
		low: at(in.low, o.low), high: at(in.high, o.high), beta: o.beta,
	}
}

func newObjective(name string, settings map[string]float64) (objective, error) {
	o := objective{required: []string{wire.Logprobs, wire.Advantages}, high: math.Inf(1)}
	switch name {
	case wire.CrossEntropy:
		o.required = []string{wire.Weights}
		o.token = func(logp float64, t terms) (float64, float64) { return engine.CrossEntropy(logp, t.weight) }
	case wire.ImportanceSampling:
		o.token = unlessMasked(func(logp float64, t terms) (float64, float64) {
			return engine.ImportanceSampling(logp, t.sampled, t.advantage)
		})
	case wire.PPO:
		o.low, o.high, o.optional = 0.8, 1.2, []string{wire.ClipLow, wire.ClipHigh}
		o.token = unlessMasked(func(logp float64, t terms) (float64, float64) {
			return engine.PPO(logp, t.sampled, t.advantage, t.low, t.high)
		})
	case wire.CISPO:
		o.low, o.high, o.optional = 0, 4, []string{wire.ClipLow, wire.ClipHigh}
		o.token = unlessMasked(func(logp float64, t terms) (float64, float64) {
			return engine.CISPO(logp, t.sampled, t.advantage, t.low, t.high)
		})
	case wire.DRO:
		o.beta = 0.05
		o.token = func(logp float64, t terms) (float64, float64) {
			return engine.DRO(logp, t.sampled, t.advantage, t.beta)
		}
	default:
		return o, invalid("this server has no loss %.40q: set loss_fn=importance_sampling (or ppo, cispo, dro, cross_entropy), "+
			"or compute it in the client with forward_backward_custom", name)
	}
	err := o.configure(settings)
	return o, err
}

// unlessMasked makes a zero advantage a mask, even where a filler logprob makes the ratio overflow.
func unlessMasked(token func(float64, terms) (float64, float64)) func(float64, terms) (float64, float64) {
	return func(logp float64, t terms) (loss, dlogp float64) {
		if t.advantage == 0 {
			return 0, 0
		}
		return token(logp, t)
	}
}

// configure takes any loss's settings with any loss, because trainers send one set whichever they use.
func (o *objective) configure(settings map[string]float64) error {
	for _, key := range slices.Sorted(maps.Keys(settings)) {
		value := settings[key]
		switch key {
		case wire.ClipLow:
			o.low = value
		case wire.ClipHigh:
			o.high = value
		case wire.Beta:
			o.beta = value
		case wire.Temperature:
			o.temperature = float32(value)
		case wire.Fresh:
			o.fresh = value != 0
		default:
			return invalid("loss_fn_config has the unknown key %.40q: the losses take %s, %s and %s", key, wire.ClipLow, wire.ClipHigh, wire.Beta)
		}
	}
	if !(o.low <= o.high) || !finite(o.beta) {
		return invalid("the clip thresholds are %v and %v, and beta is %v: the first cannot be above the second, and beta must be finite. "+
			"Thresholds are ratios, such as 0.8 and 1.2", o.low, o.high, o.beta)
	}
	return checkTemperature(o.temperature)
}
