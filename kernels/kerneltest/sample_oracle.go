package kerneltest

import (
	"math"
	"slices"

	"gonum.org/v1/gonum/floats"

	"lockstep/kernels"
)

// keptProbabilities returns the distribution that a draw with a positive temperature samples from.
func keptProbabilities(logits []float64, d kernels.Draw) []float64 {
	descending := slices.Sorted(slices.Values(logits))
	slices.Reverse(descending)
	weight := func(logit float64) float64 { return math.Exp((logit - descending[0]) / float64(d.Temperature)) }
	threshold := math.Inf(-1)
	if d.TopK > 0 && int(d.TopK) < len(logits) {
		threshold = descending[d.TopK-1]
	}
	probabilities := func() []float64 {
		p := make([]float64, len(logits))
		for token, logit := range logits {
			if logit >= threshold {
				p[token] = weight(logit)
			}
		}
		floats.Scale(1/floats.Sum(p), p)
		return p
	}
	if d.TopP < 1 {
		largest, held := floats.Max(probabilities()), 0.0
		for _, logit := range descending {
			if held += largest * weight(logit); held >= float64(d.TopP) {
				threshold = max(threshold, logit)
				break
			}
		}
	}
	return probabilities()
}

// drawn returns the first token at which the cumulative probability exceeds uniform.
func drawn(probabilities []float64, uniform float64) int {
	cumulative := floats.CumSum(make([]float64, len(probabilities)), probabilities)
	return slices.IndexFunc(cumulative, func(c float64) bool { return c > uniform*cumulative[len(cumulative)-1] })
}
