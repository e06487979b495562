package model

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"lockstep/internal/jsonfile"
	"lockstep/kernels"
)

// The values of Config.Family, which are those of model_type.
const (
	qwen3    = "qwen3"
	qwen3MoE = "qwen3_moe"
	gptOSS   = "gpt_oss"
	qwen2    = "qwen2"
	llama    = "llama"
)

// familyDefaults returns the values that Transformers assumes for keys that a file leaves out.
func familyDefaults(family string) (hfConfig, bool) {
	h := hfConfig{
		Layers: 32, Hidden: 4096, QueryHeads: 32, Eps: 1e-6, Activation: "silu", Causal: true,
		RopeTheta: 10000, RotaryShare: 1,
	}
	switch family {
	case llama:
		h.Vocab, h.FFN, h.MaxPositions = 32000, 11008, 2048
	case qwen3:
		h.HeadDim = new(128)
		fallthrough
	case qwen2:
		h.Vocab, h.FFN, h.MaxPositions = 151936, 22016, 32768
		h.KVHeads, h.Window, h.FirstWindow = new(32), new(4096), 28
	case qwen3MoE:
		h.Layers, h.Hidden, h.Vocab, h.FFN, h.MaxPositions = 24, 2048, 151936, 6144, 32768
		h.KVHeads, h.Window = new(4), new(4096)
		h.ActiveExperts, h.ExpertFFN, h.SparseStep = 8, 768, 1
	case gptOSS:
		h.Layers, h.Hidden, h.Vocab, h.FFN, h.MaxPositions = 36, 2880, 201088, 2880, 131072
		h.QueryHeads, h.KVHeads, h.HeadDim, h.Window = 64, new(8), new(64), new(128)
		h.Eps, h.RopeTheta, h.AttentionBias = 1e-5, 150000, true
		h.ActiveExperts, h.GateLimit, h.GateSharpness = 4, 7, 1.702
	default:
		return hfConfig{}, false
	}
	return h, true
}

// defaultExperts is the same in both families that have any.
const defaultExperts = 128

// refuseFamily names what keeps an unknown family out, where its settings show that.
func refuseFamily(family string, keys map[string]any) error {
	text, _ := keys["text_config"].(map[string]any)
	has := func(key string) bool { return jsonfile.IsSet(keys[key]) || jsonfile.IsSet(text[key]) }
	var parts []string
	if has("vision_config") {
		parts = append(parts, "a vision encoder")
	}
	if has("kv_lora_rank") {
		parts = append(parts, "latent attention")
	}
	if has("linear_num_key_heads") || strings.Contains(fmt.Sprint(keys["layer_types"], text["layer_types"]), "linear_attention") {
		parts = append(parts, "linear attention")
	}
	reason := ""
	if len(parts) > 0 {
		reason = ", which has " + strings.Join(parts, " and ") + ","
	}
	return fmt.Errorf("model_type %q%s is not supported: use a qwen3, qwen3_moe, gpt_oss, qwen2 or llama model", family, reason)
}

func (h hfConfig) checkSupported(keys map[string]any) error {
	for _, refused := range []struct{ key, instead string }{
		{"per_layer_config", "a model whose layers are all alike"},
		{"auto_map", "a model that needs no code of its own, or remove the key if Transformers' own class runs it"},
	} {
		if jsonfile.IsSet(keys[refused.key]) {
			return fmt.Errorf("%s is not supported: use %s", refused.key, refused.instead)
		}
	}
	for _, class := range h.Architectures {
		if !strings.EqualFold(class, strings.ReplaceAll(h.Family, "_", "")+"ForCausalLM") {
			return fmt.Errorf("architectures %q is not supported: use a plain causal language model of the %s family", class, h.Family)
		}
	}
	if h.Activation != "silu" && h.Activation != "swish" {
		return fmt.Errorf("hidden_act %q is not supported, only silu", h.Activation)
	}
	if !h.Causal {
		return errors.New("is_causal false is not supported")
	}
	return nil
}

func (h hfConfig) setMixture(c *Config, _ map[string]any) error {
	if h.Experts != nil && h.LocalExperts != nil && *h.Experts != *h.LocalExperts {
		return fmt.Errorf("num_experts %d and num_local_experts %d disagree: keep one", *h.Experts, *h.LocalExperts)
	}
	key, experts := "num_experts", h.Experts
	if h.LocalExperts != nil {
		key, experts = "num_local_experts", h.LocalExperts
	}
	switch {
	case h.Family == gptOSS:
		if h.GateLimit <= 0 || h.GateSharpness <= 0 {
			return errors.New("swiglu_limit and swiglu_alpha must be positive")
		}
		c.ExpertFFN, c.NormaliseRoutes, c.GateLimit, c.GateSharpness = h.FFN, true, h.GateLimit, h.GateSharpness
	case h.Family == qwen3MoE:
		if h.SparseStep < 1 {
			return fmt.Errorf("decoder_sparse_step must be at least 1, not %d", h.SparseStep)
		}
		dense := h.denseLayers()
		if len(dense) == c.Layers || givenOr(experts, defaultExperts) == 0 {
			return nil
		}
		c.ExpertFFN, c.NormaliseRoutes, c.DenseLayers = h.ExpertFFN, h.NormaliseTopK, dense
	case givenOr(experts, 0) != 0:
		return fmt.Errorf("%s is not supported in a %s model: use a qwen3_moe or gpt_oss model", key, h.Family)
	default:
		return nil
	}
	c.Mixture = kernels.Mixture{Experts: givenOr(experts, defaultExperts), Active: h.ActiveExperts}
	if c.Mixture.Experts > 0 && len(c.DenseLayers) == 0 {
		c.FFN = 0
	}
	return checkSizes(
		size{key, c.Mixture.Experts, 1, kernels.MaxExperts},
		size{"num_experts_per_tok", c.Mixture.Active, 1, min(c.Mixture.Experts, kernels.MaxActive)},
		size{"moe_intermediate_size", c.ExpertFFN, kernels.Align, 1 << 19},
	)
}

func (h hfConfig) denseLayers() (layers []int) {
	for layer := range h.Layers {
		if (layer+1)%h.SparseStep != 0 || slices.Contains(h.DenseLayers, layer) {
			layers = append(layers, layer)
		}
	}
	return layers
}
