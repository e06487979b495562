package model

import (
	"cmp"
	"errors"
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
	AttentionFactor   *float64 `json:"attention_factor"`
	Magnitude         float64  `json:"mscale"`
	AllMagnitude      float64  `json:"mscale_all_dim"`
	FastTurns         float64  `json:"beta_fast"`
	SlowTurns         float64  `json:"beta_slow"`
	Truncate          *bool    `json:"truncate"`
	PerLayerType      any      `json:"full_attention"`
	Sections          any      `json:"mrope_section"`
}

// rope returns the settings that count, and their key.
func (h hfConfig) rope(keys map[string]any) (string, hfRope) {
	switch {
	case jsonfile.IsSet(keys["rope_scaling"]):
		return "rope_scaling", h.RopeScaling
	case h.Family == gptOSS && keys["rope_parameters"] == nil:
		return "rope_parameters", hfRope{Type: "yarn", Factor: 32, Truncate: new(false), OriginalPositions: new(4096)}
	}
	return "rope_parameters", h.RopeParameters
}

// setRope follows Transformers rounding for rounding. It works in float32 whatever the type
// of the model, and a position multiplies any difference.
func (h hfConfig) setRope(c *Config, keys map[string]any) error {
	key, rope := h.rope(keys)
	if rope.PerLayerType != nil || rope.Sections != nil {
		return fmt.Errorf("%s by layer type or with mrope_section is not supported", key)
	}
	if share := givenOr(rope.RotaryShare, h.RotaryShare); share != 1 {
		return fmt.Errorf("partial_rotary_factor %v is not supported, only 1", share)
	}
	theta := givenOr(rope.Theta, h.RopeTheta)
	if theta < 1 || theta > math.MaxFloat32 {
		return fmt.Errorf("rope_theta must be from 1 to %.1g, not %v", math.MaxFloat32, theta)
	}
	c.RopeFrequencies = make([]float32, c.Heads.Dim/2)
	for i := range c.RopeFrequencies {
		c.RopeFrequencies[i] = 1 / positionsPerRadian(theta, i, c.Heads.Dim)
	}

	original := float64(givenOr(h.OriginalPositions, givenOr(rope.OriginalPositions, h.MaxPositions)))
	var err error
	switch kind := cmp.Or(rope.Type, rope.OldType, "default"); kind {
	case "default":
	case "llama3":
		err = rope.applyLlama3(c, original)
	case "yarn":
		if given, _ := keys[key].(map[string]any); isNull(given, "factor") {
			rope.Factor = float64(h.MaxPositions) / original
		}
		err = rope.applyYaRN(c, theta, original)
	default:
		err = fmt.Errorf("with rope_type %q is not supported, only default, llama3 and yarn", kind)
	}
	if err = cmp.Or(err, c.checkAngles()); err != nil {
		return fmt.Errorf("%s %w", key, err)
	}
	return nil
}

func isNull(keys map[string]any, key string) bool {
	value, found := keys[key]
	return found && value == nil
}

// positionsPerRadian is the inverse of a pair's unscaled frequency.
func positionsPerRadian(theta float64, pair, dim int) float32 {
	return float32(math.Pow(float64(float32(theta)), float64(2*pair)/float64(dim)))
}

func (c Config) checkAngles() error {
	for _, frequency := range c.RopeFrequencies {
		if last := frequency * float32(c.MaxPositions); !(last >= 0 && last <= math.MaxFloat32) {
			return errors.New("has factors that give angles which are not finite: copy them from the model's release")
		}
	}
	return nil
}

func (r hfRope) applyLlama3(c *Config, originalPositions float64) error {
	if r.Factor <= 0 || r.LowFactor <= 0 || r.HighFactor < r.LowFactor || originalPositions < 1 {
		return errors.New("of type llama3 needs a positive factor, low_freq_factor and " +
			"original_max_position_embeddings, and a high_freq_factor that is not below the low one")
	}
	for i, frequency := range c.RopeFrequencies {
		c.RopeFrequencies[i] = r.scaleLlama3(frequency, originalPositions)
	}
	return nil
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
