package engine

import "math"

// The functions below give one token's loss and its derivative with respect to logp. Every product
// that a sum could absorb is wrapped in float64(), which forbids the compiler to fuse the two.

// SumTokens returns the Loss that adds up a per-token loss over each datum's targets, in order.
func SumTokens(token func(datum, target int, logp float64) (loss, dlogp float64)) Loss {
	return func(datum int, dlogp, logp []float32) float64 {
		var sum float64
		for target, value := range logp {
			loss, derivative := token(datum, target, float64(value))
			sum += float64(loss)
			dlogp[target] = float32(derivative)
		}
		return sum
	}
}

// CrossEntropy is -weight·logp.
func CrossEntropy(logp, weight float64) (loss, dlogp float64) {
	return float64(-weight * logp), -weight
}

// ImportanceSampling is -ratio·advantage, where ratio = exp(logp - sampled) and sampled is the
// token's logprob when it was drawn.
func ImportanceSampling(logp, sampled, advantage float64) (loss, dlogp float64) {
	loss = float64(-math.Exp(logp-sampled) * advantage)
	return loss, loss
}

// PPO is -min(ratio·advantage, clip(ratio, low, high)·advantage). The bounds are ratios, such as
// 0.8 and 1.2.
func PPO(logp, sampled, advantage, low, high float64) (loss, dlogp float64) {
	ratio := math.Exp(logp - sampled)
	switch {
	case advantage >= 0 && ratio > high:
		return float64(-high * advantage), 0
	case advantage < 0 && ratio < low:
		return float64(-low * advantage), 0
	}
	return ImportanceSampling(logp, sampled, advantage)
}

// CISPO is -clip(ratio, low, high)·advantage·logp, with the clipped ratio held constant, so that a
// clipped token keeps a gradient.
func CISPO(logp, sampled, advantage, low, high float64) (loss, dlogp float64) {
	ratio := min(max(math.Exp(logp-sampled), low), high)
	return CrossEntropy(logp, float64(ratio*advantage))
}

// DRO is -advantage·logp + beta·(logp - sampled)²/2: a quadratic penalty in place of a ratio.
func DRO(logp, sampled, advantage, beta float64) (loss, dlogp float64) {
	drift := logp - sampled
	pull := float64(beta * drift)
	return float64(pull*drift/2) - float64(advantage*logp), pull - advantage
}

// KL is weight times the k3 estimate of the divergence from a reference policy: exp(d) - d - 1, with
// d = reference - logp.
func KL(logp, reference, weight float64) (loss, dlogp float64) {
	d := reference - logp
	growth := math.Expm1(d)
	return float64(weight * (growth - d)), float64(-weight * growth)
}
