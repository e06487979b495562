package model

import (
	"cmp"
	"errors"
	"math"
)

// applyYaRN keeps the waves that turn often within the original context, slows by the factor those that
// hardly turn, and blends the rest. The conversions keep the compiler from fusing operations that PyTorch
// rounds one by one.
func (r hfRope) applyYaRN(c *Config, theta, originalPositions float64) error {
	if r.Factor <= 0 || originalPositions < 1 || theta == 1 || min(r.FastTurns, r.SlowTurns) < 0 {
		return errors.New("of type yarn needs a positive factor, original_max_position_embeddings, beta_fast and beta_slow, " +
			"and a rope_theta above 1")
	}
	low, high := r.blendedPairs(theta, originalPositions, c.Heads.Dim)
	for pair, frequency := range c.RopeFrequencies {
		slowed := 1 / float32(float32(r.Factor)*positionsPerRadian(theta, pair, c.Heads.Dim))
		kept := 1 - min(max((float32(pair)-float32(low))/float32(high-low), 0), 1)
		c.RopeFrequencies[pair] = float32(slowed*(1-kept)) + float32(frequency*kept)
	}
	c.RopeScale = float32(givenOr(r.AttentionFactor, r.defaultAttentionFactor()))
	if !(c.RopeScale > 0 && c.RopeScale <= math.MaxFloat32) {
		return errors.New("of type yarn needs an attention_factor, or an mscale and mscale_all_dim, that is positive and finite")
	}
	// Qwen's model cards have users add the scaling and leave max_position_embeddings as it is.
	c.MaxPositions = max(c.MaxPositions, int(min(r.Factor*originalPositions, maxPositions)))
	return nil
}

// blendedPairs returns the pairs of a head at which the slowing starts and is complete.
func (r hfRope) blendedPairs(theta, originalPositions float64, dim int) (low, high float64) {
	pairWith := func(turns float64) float64 {
		return float64(dim) * math.Log(originalPositions/(turns*2*math.Pi)) / (2 * math.Log(theta))
	}
	low, high = pairWith(cmp.Or(r.FastTurns, 32)), pairWith(cmp.Or(r.SlowTurns, 1))
	if givenOr(r.Truncate, true) {
		low, high = math.Floor(low), math.Ceil(high)
	}
	low, high = max(low, 0), min(high, float64(dim-1))
	if low == high {
		high += 0.001
	}
	return low, high
}

func (r hfRope) defaultAttentionFactor() float64 {
	grown := func(magnitude float64) float64 { return float64(0.1*magnitude*math.Log(max(r.Factor, 1))) + 1 }
	if r.Magnitude != 0 && r.AllMagnitude != 0 {
		return grown(r.Magnitude) / grown(r.AllMagnitude)
	}
	return grown(1)
}
