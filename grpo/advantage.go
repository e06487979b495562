package grpo

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"
	"gonum.org/v1/gonum/stat"
)

// deviationFloor is added to a standard deviation before dividing by it.
const deviationFloor = 1e-4

// setAdvantages centres each reward on the mean of its group's roots, or for reinforce on that of the batch's,
// and scales it as asked. A deviation includes the children, whose rewards may differ where the roots' do not.
func setAdvantages(groups []Group, o Objective) {
	_, all := scoredTrajectories(groups)
	_, batchDeviation := meanAndDeviation(all)
	peers := 1 // groups with a common baseline
	if o.Estimator == "reinforce" {
		peers = max(len(groups), 1)
	}
	for compared := range slices.Chunk(groups, peers) {
		episodes, rewards := scoredTrajectories(compared)
		if len(rewards) < 2 {
			continue
		}
		divisor := 1.0
		switch o.ScaleRewards {
		case "group":
			_, deviation := meanAndDeviation(rewards)
			divisor = deviation + deviationFloor
		case "batch":
			divisor = batchDeviation + deviationFloor
		}
		mean := baseline(totals(compared...))
		for _, episode := range episodes {
			if episode.Total != mean {
				episode.Advantage = (episode.Total - mean) / divisor
			}
		}
	}
}

func baseline(rewards []float64) float64 {
	// The mean of equal rewards can be a rounding error away from them, and that is no signal.
	if slices.Min(rewards) == slices.Max(rewards) {
		return rewards[0]
	}
	mean, _ := meanAndDeviation(rewards)
	return mean
}

func scoredTrajectories(groups []Group) (episodes []*Episode, rewards []float64) {
	for _, episode := range trajectories(groups...) {
		if episode.scored() {
			episodes, rewards = append(episodes, episode), append(rewards, episode.Total)
		}
	}
	return episodes, rewards
}

// tokenAdvantages returns an advantage for each token of s, a sequence of an episode that has the
// given one.
//
// There is no critic, so gae takes the group's mean for the value of every state. With the whole reward at
// the end, only the last turn has a temporal difference, and each earlier turn gets Lambda times the next's.
func (o Objective) tokenAdvantages(s Sequence, advantage float64) []float64 {
	advantages := make([]float64, len(s.Mask))
	for position, sampled := range slices.Backward(s.Mask) {
		if !sampled {
			continue
		}
		advantages[position] = advantage - s.divergence(position)
		if o.Estimator == "gae" && position > 0 && !s.Mask[position-1] {
			advantage *= o.Lambda
		}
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

// totals returns the total rewards of the roots that were scored.
func totals(groups ...Group) []float64 {
	var rewards []float64
	for _, group := range groups {
		for _, episode := range group.Episodes {
			if episode.scored() {
				rewards = append(rewards, episode.Total)
			}
		}
	}
	return rewards
}
