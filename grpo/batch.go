package grpo

import (
	"math"
	"slices"

	"lockstep/engine"
)

// batch is what one optimizer step sends to the trainer. Its slices have an element per datum.
type batch struct {
	data       []engine.Datum
	sampled    [][]float32 // the sampler's logprobs
	versions   [][]int32   // of the snapshots that gave those
	reference  [][]float32 // nil without a KL penalty
	advantages [][]float64
	weights    []float64 // what each of the datum's tokens counts for in the loss
}

// newBatch lays out this rank's episodes that have a gradient. All others still count in the normaliser.
func newBatch(groups []Group, c Config) *batch {
	episodes, tokens := trajectories(groups...), 0
	for _, episode := range episodes {
		if !c.masks(episode) {
			tokens += episode.trainedTokens()
		}
	}
	b := &batch{}
	for _, episode := range trajectories(ownGroups(groups)...) {
		if !c.hasGradient(episode) {
			continue
		}
		divisor := tokens
		switch c.Aggregation {
		case "sequence":
			divisor = len(episodes) * episode.trainedTokens()
		case "constant":
			divisor = len(episodes) * c.MaxTokens * max(c.MaxTurns, 1)
		case "sum":
			divisor = 1
		}
		b.add(episode, 1/float64(max(divisor, 1)), c)
	}
	return b
}

func ownGroups(groups []Group) []Group {
	return slices.DeleteFunc(slices.Clone(groups), func(g Group) bool { return g.foreign })
}

func (c Config) hasGradient(e *Episode) bool {
	return !c.masks(e) && (e.Advantage != 0 || c.KLPenalty != 0 || c.Teacher != nil) && e.trainedTokens() > 0
}

func (o Objective) masks(e *Episode) bool { return o.MaskTruncated && e.Truncated }

func (b *batch) add(e *Episode, weight float64, c Config) {
	for _, s := range e.Sequences {
		mask := s.trainedMask()
		if !slices.Contains(mask, true) {
			continue
		}
		b.data = append(b.data, engine.Datum{Tokens: s.Tokens, Mask: mask, Temperature: float32(c.Temperature)})
		b.sampled = append(b.sampled, marked(mask, s.Logprobs))
		b.versions = append(b.versions, marked(mask, s.Versions))
		b.advantages = append(b.advantages, marked(mask, c.tokenAdvantages(s, e.Advantage)))
		b.weights = append(b.weights, weight)
	}
}

// has reports whether the snapshot of a version sampled any of the batch's tokens.
func (b *batch) has(version int32) bool {
	return slices.ContainsFunc(b.versions, func(versions []int32) bool { return slices.Contains(versions, version) })
}

// loss returns the objective, already normalised.
func (b *batch) loss(o Objective) engine.Loss {
	return engine.SumTokens(func(datum, target int, logp float64) (float64, float64) {
		weight := b.weights[datum]
		loss, dlogp := o.policyLoss(logp, float64(b.sampled[datum][target]), b.advantages[datum][target], weight)
		if b.reference == nil {
			return loss, dlogp
		}
		penalty, dpenalty := engine.KL(logp, float64(b.reference[datum][target]), weight*o.KLPenalty)
		return loss + penalty, dlogp + dpenalty
	})
}

func (o Objective) policyLoss(logp, sampled, advantage, weight float64) (loss, dlogp float64) {
	low, high := o.ratioRange()
	switch o.Loss {
	case "importance_sampling":
		return engine.ImportanceSampling(logp, sampled, weight*advantage)
	case "cispo":
		return engine.CISPO(logp, sampled, weight*advantage, low, high)
	case "dro":
		return engine.DRO(logp, sampled, weight*advantage, weight*o.DROBeta)
	}
	return engine.PPO(logp, sampled, weight*advantage, low, high)
}

// ratioRange returns what the loss clips a ratio to.
func (o Objective) ratioRange() (low, high float64) {
	switch o.Loss {
	case "ppo":
		return 1 - o.ClipLow, 1 + o.ClipHigh
	case "cispo":
		return o.CispoFloor, o.CispoCap
	}
	return 0, math.Inf(1)
}

// gap returns the largest difference between the sampler's logprobs and the trainer's, over the tokens of the
// trainer's version. A NaN counts as infinitely far, because a gap of NaN would read as one that was not measured.
func (b *batch) gap(trained [][]float32, version int32) float64 {
	var gap float64
	for datum, logprobs := range trained {
		for target, logp := range logprobs {
			if b.versions[datum][target] == version {
				gap = max(gap, math.Abs(float64(logp)-float64(b.sampled[datum][target])))
			}
		}
	}
	if math.IsNaN(gap) {
		return math.Inf(1)
	}
	return gap
}
