package grpo

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

// deviationFloor is added to a standard deviation before dividing by it.
const deviationFloor = 1e-4

// setAdvantages centres each reward on its group's mean, or for reinforce on the batch's, and scales it as asked.
func setAdvantages(groups []Group, o Objective) {
	_, batchDeviation := meanAndDeviation(totals(groups...))
	peers := 1 // groups with a common baseline
	if o.Estimator == "reinforce" {
		peers = max(len(groups), 1)
	}
	for compared := range slices.Chunk(groups, peers) {
		rewards := totals(compared...)
		// The mean of equal rewards can be a rounding error away from them, and that is no signal.
		if len(rewards) < 2 || slices.Min(rewards) == slices.Max(rewards) {
			continue
		}
		mean, deviation := meanAndDeviation(rewards)
		divisor := 1.0
		switch o.ScaleRewards {
		case "group":
			divisor = deviation + deviationFloor
		case "batch":
			divisor = batchDeviation + deviationFloor
		}
		for _, group := range compared {
			for i, episode := range group.Episodes {
				if !math.IsNaN(episode.Total) {
					group.Episodes[i].Advantage = (episode.Total - mean) / divisor
				}
			}
		}
	}
}

// tokenAdvantages returns an advantage for each sampled token of s, a sequence of an episode that has the
// given one.
//
// There is no critic, so gae takes the group's mean for the value of every state. With the whole reward at
// the end, only the last turn has a temporal difference, and each earlier turn gets Lambda times the next's.
func (o Objective) tokenAdvantages(s Sequence, advantage float64) []float64 {
	var advantages []float64
	for position, sampled := range slices.Backward(s.Mask) {
		if !sampled {
			continue
		}
		advantages = append(advantages, advantage)
		if o.Estimator == "gae" && position > 0 && !s.Mask[position-1] {
			advantage *= o.Lambda
		}
	}
	slices.Reverse(advantages)
	for i, divergence := range s.divergences() {
		advantages[i] -= divergence
	}
	return advantages
}

// meanAndDeviation returns the mean and the sample standard deviation, or NaN for too few values.
func meanAndDeviation(values []float64) (mean, deviation float64) {
	// A reward like -|reply - answer| can be too large to square. Scaling by a power of two is exact.
	_, exponent := math.Frexp(floats.Norm(values, math.Inf(1)))
	scaled := make([]float64, len(values))
	for i, value := range values {
		scaled[i] = math.Ldexp(value, -exponent)
	}
	// Without weights, gonum sums in assembly, in an order that depends on the slice's address.
	mean, deviation = stat.MeanStdDev(scaled, slices.Repeat([]float64{1}, len(values)))
	return math.Ldexp(mean, exponent), math.Ldexp(deviation, exponent)
}

// totals returns the total rewards of the episodes that were scored.
func totals(groups ...Group) []float64 {
	var rewards []float64
	for _, group := range groups {
		for _, episode := range group.Episodes {
			if !math.IsNaN(episode.Total) {
				rewards = append(rewards, episode.Total)
			}
		}
	}
	return rewards
}
