package model

import (
	"errors"
	"fmt"
	"slices"
)

// The values of layer_types that are supported.
const (
	fullAttention    = "full_attention"
	slidingAttention = "sliding_attention"
)

// setWindows leaves out a window that no sequence can outgrow.
func (h hfConfig) setWindows(c *Config, _ map[string]any) error {
	if err := h.checkLayerTypes(); err != nil {
		return err
	}
	if !h.UseWindow && h.Family != gptOSS && h.Family != llama { // those two have no such switch
		h.Window = nil
	}
	windows := make([]int, c.Layers)
	for layer := range windows {
		switch {
		case !h.slides(layer):
		case h.Window == nil:
			return errors.New("layer_types has sliding_attention, but there is no window: set sliding_window and use_sliding_window")
		case *h.Window < 1:
			return fmt.Errorf("sliding_window must be at least 1, not %d", *h.Window)
		case *h.Window >= c.MaxPositions:
		case h.Family == llama:
			// Transformers applies it to the cache and not to the mask, so there is no one right answer.
			return fmt.Errorf("sliding_window %d is not supported in a llama model, only full attention", *h.Window)
		default:
			windows[layer] = *h.Window
		}
	}
	if slices.Max(windows) > 0 {
		c.Windows = windows
	}
	return nil
}

func (h hfConfig) slides(layer int) bool {
	switch {
	case h.Family == qwen3MoE: // it reads neither layer_types nor max_window_layers
		return h.Window != nil
	case h.LayerTypes != nil:
		return h.LayerTypes[layer] == slidingAttention
	case h.Family == gptOSS:
		return layer%2 == 0
	}
	return h.Window != nil && layer >= h.FirstWindow
}

func (h hfConfig) checkLayerTypes() error {
	for _, kind := range h.LayerTypes {
		if kind != fullAttention && kind != slidingAttention {
			return fmt.Errorf("layer_types %q is not supported: use a model with only %s and %s", kind, fullAttention, slidingAttention)
		}
	}
	if h.LayerTypes != nil && len(h.LayerTypes) != h.Layers {
		return fmt.Errorf("layer_types has %d entries, but num_hidden_layers is %d", len(h.LayerTypes), h.Layers)
	}
	return nil
}
