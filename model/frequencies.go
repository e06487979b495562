package model

import (
	"cmp"
	"fmt"
	"math"

	"lockstep/internal/jsonfile"
)

// hfRope is the rope_scaling or rope_parameters of config.json.
type hfRope struct {
	Type              string   `json:"rope_type"`
	OldType           string   `json:"type"`
	Theta             *float64 `json:"rope_theta"`
	RotaryShare       *float64 `json:"partial_rotary_factor"`
	Factor            float64  `json:"factor"`
	LowFactor         float64  `json:"low_freq_factor"`
	HighFactor        float64  `json:"high_freq_factor"`
	OriginalPositions *int     `json:"original_max_position_embeddings"`
	PerLayerType      any      `json:"full_attention"`
	Sections          any      `json:"mrope_section"`
}

// ropeFrequencies follows Transformers rounding for rounding. It works in float32 whatever the type
// of the model, and a position multiplies any difference.
func (h hfConfig) ropeFrequencies(dim int, keys map[string]any) ([]float32, error) {
	key, rope := "rope_parameters", h.RopeParameters
	if jsonfile.IsSet(keys["rope_scaling"]) {
		key, rope = "rope_scaling", h.RopeScaling
	}
	if rope.PerLayerType != nil || rope.Sections != nil {
		return nil, fmt.Errorf("%s by layer type or with mrope_section is not supported", key)
	}
	if share := givenOr(rope.RotaryShare, h.RotaryShare); share != 1 {
		return nil, fmt.Errorf("partial_rotary_factor %v is not supported, only 1", share)
	}
	theta := givenOr(rope.Theta, h.RopeTheta)
	if theta < 1 || theta > math.MaxFloat32 {
		return nil, fmt.Errorf("rope_theta must be from 1 to %.1g, not %v", math.MaxFloat32, theta)
	}
	frequencies := make([]float32, dim/2)
	for i := range frequencies {
		frequencies[i] = 1 / float32(math.Pow(float64(float32(theta)), float64(2*i)/float64(dim)))
	}

	switch kind := cmp.Or(rope.Type, rope.OldType, "default"); kind {
	case "default":
	case "llama3":
		original := givenOr(h.OriginalPositions, givenOr(rope.OriginalPositions, h.MaxPositions))
		if rope.Factor <= 0 || rope.LowFactor <= 0 || rope.HighFactor < rope.LowFactor || original < 1 {
			return nil, fmt.Errorf("%s of type llama3 needs a positive factor, low_freq_factor and "+
				"original_max_position_embeddings, and a high_freq_factor that is not below the low one", key)
		}
		for i, frequency := range frequencies {
			frequencies[i] = rope.scaleLlama3(frequency, float64(original))
			if last := frequencies[i] * float32(h.MaxPositions); !(last >= 0 && last <= math.MaxFloat32) {
				return nil, fmt.Errorf("%s has factors that give angles which are not finite: copy them from the model's release", key)
			}
		}
	default:
		return nil, fmt.Errorf("%s with rope_type %q is not supported, only default and llama3", key, kind)
	}
	return frequencies, nil
}

// scaleLlama3 slows long waves by Factor, keeps short ones and blends those in between.
// The conversions keep the compiler from fusing operations that PyTorch rounds one by one.
func (r hfRope) scaleLlama3(frequency float32, originalPositions float64) float32 {
	wavelength := float32(1/frequency) * (2 * math.Pi)
	switch {
	case wavelength > float32(originalPositions/r.LowFactor):
		return frequency / float32(r.Factor)
	case wavelength < float32(originalPositions/r.HighFactor) || r.HighFactor == r.LowFactor:
		return frequency
	}
	turns := float32(float32(1/wavelength) * float32(originalPositions))
	blend := (turns - float32(r.LowFactor)) / float32(r.HighFactor-r.LowFactor)
	return float32((1-blend)*frequency)/float32(r.Factor) + float32(blend*frequency)
}
