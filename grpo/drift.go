package grpo

import (
	"math"
	"slices"
)

// Staleness says how many steps the snapshots that sampled a step's tokens were behind the weights that the
// step began with.
type Staleness struct {
	Mean float64 // over the sampled tokens
	Max  int
}

func measureStaleness(groups []Group, current int32) (s Staleness) {
	sum, tokens := 0, 0
	for _, episode := range trajectories(groups...) {
		for _, sequence := range episode.Sequences {
			for _, version := range marked(sequence.Mask, sequence.Versions) {
				lag := int(current - version)
				sum, tokens, s.Max = sum+lag, tokens+1, max(s.Max, lag)
			}
		}
	}
	s.Mean = float64(sum) / float64(max(tokens, 1))
	return s
}

// Drift compares the trainer with the sampler over a step's trained tokens, each when it was first trained.
// With d as the sampler's logprob less the trainer's, a token's ratio is exp(-d). Without tokens, all is 0.
type Drift struct {
	Tokens     int
	Mean       float64 // of d, which estimates the divergence
	HalfSquare float64 // the mean of d²/2, which does too
	Entropy    float64 // the mean of the sampler's logprobs, negated

	RatioMean, RatioDeviation, RatioMin, RatioMax float64
	// The shares of the ratios that lie below and above the range that ppo or cispo clips to.
	ClippedLow, ClippedHigh float64
}

func measureDrift(sampled, trained []float32, o Objective) Drift {
	d := Drift{Tokens: len(sampled)}
	if d.Tokens == 0 {
		return d
	}
	low, high := o.ratioRange()
	ratios := make([]float64, d.Tokens)
	for i, logp := range sampled {
		difference := float64(logp) - float64(trained[i])
		ratios[i] = math.Exp(-difference)
		d.Mean += difference
		d.HalfSquare += difference * difference / 2
		d.Entropy -= float64(logp)
		if ratios[i] < low {
			d.ClippedLow++
		} else if ratios[i] > high {
			d.ClippedHigh++
		}
	}
	for _, sum := range []*float64{&d.Mean, &d.HalfSquare, &d.Entropy, &d.ClippedLow, &d.ClippedHigh} {
		*sum /= float64(d.Tokens)
	}
	d.RatioMean, d.RatioDeviation = meanAndDeviation(ratios)
	d.RatioMin, d.RatioMax = slices.Min(ratios), slices.Max(ratios)
	if d.Tokens == 1 {
		d.RatioDeviation = 0
	}
	return d
}
