package grpo

import (
	"math"

	"lockstep/engine"
)

// batch is what one step sends to the trainer. Its slices have an element per datum.
type batch struct {
	data       []engine.Datum
	sampled    [][]float32 // the sampler's logprobs
	reference  [][]float32 // nil without a KL penalty
	advantages [][]float64
	weights    []float64 // what each of the datum's tokens counts for in the loss
}

// newBatch lays out the episodes that have a gradient. The others still count in the normaliser.
func newBatch(groups []Group, c Config) *batch {
	episodes, tokens := 0, 0
	for _, group := range groups {
		for _, episode := range group.Episodes {
			episodes++
			if !c.masks(episode) {
				tokens += episode.sampledTokens()
			}
		}
	}
	b := &batch{}
	for _, group := range groups {
		for _, episode := range group.Episodes {
			if c.masks(episode) || (episode.Advantage == 0 && c.KLPenalty == 0 && c.Teacher == nil) {
				continue
			}
			divisor := tokens
			switch c.Aggregation {
			case "sequence":
				divisor = episodes * episode.sampledTokens()
			case "constant":
				divisor = episodes * c.MaxTokens * max(c.MaxTurns, 1)
			}
			b.add(episode, 1/float64(max(divisor, 1)), c)
		}
	}
	return b
}

func (o Objective) masks(e Episode) bool { return o.MaskTruncated && e.Truncated }

func (b *batch) add(e Episode, weight float64, c Config) {
	for _, s := range e.Sequences {
		b.data = append(b.data, s.datum(c.Temperature))
		b.sampled = append(b.sampled, s.sampledLogprobs())
		b.advantages = append(b.advantages, c.tokenAdvantages(s, e.Advantage))
		b.weights = append(b.weights, weight)
	}
}

// loss returns the objective, already normalised.
func (b *batch) loss(o Objective) engine.Loss {
	return engine.SumTokens(func(datum, target int, logp float64) (float64, float64) {
		weight := b.weights[datum]
		loss, dlogp := o.policyLoss(logp, float64(b.sampled[datum][target]), weight*b.advantages[datum][target])
		if b.reference == nil {
			return loss, dlogp
		}
		penalty, dpenalty := engine.KL(logp, float64(b.reference[datum][target]), weight*o.KLPenalty)
		return loss + penalty, dlogp + dpenalty
	})
}

func (o Objective) policyLoss(logp, sampled, advantage float64) (loss, dlogp float64) {
	switch o.Loss {
	case "importance_sampling":
		return engine.ImportanceSampling(logp, sampled, advantage)
	case "cispo":
		return engine.CISPO(logp, sampled, advantage, 0, o.CispoCap)
	}
	return engine.PPO(logp, sampled, advantage, 1-o.ClipLow, 1+o.ClipHigh)
}

// gap returns the largest difference between the sampler's logprobs and the trainer's. A NaN
// counts as infinitely far, because a gap of NaN would read as one that was not measured.
func (b *batch) gap(trained [][]float32) float64 {
	var gap float64
	for datum, logprobs := range trained {
		for target, logp := range logprobs {
			gap = max(gap, math.Abs(float64(logp)-float64(b.sampled[datum][target])))
		}
	}
	if math.IsNaN(gap) {
		return math.Inf(1)
	}
	return gap
}

// meanKL returns the sampler's divergence from the reference, per token, or NaN without a reference.
func (b *batch) meanKL() float64 {
	var sum, count float64
	for datum, logprobs := range b.reference {
		for target, reference := range logprobs {
			divergence, _ := engine.KL(float64(b.sampled[datum][target]), float64(reference), 1)
			sum += divergence
			count++
		}
	}
	return sum / count
}
