package model

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"strings"

	"lockstep/internal/jsonfile"
	"lockstep/kernels"
)

const configFile = "config.json"

// Config is the shape of a model, with every default of its family filled in.
type Config struct {
	Family                     string // "qwen3", "qwen2" or "llama"
	Layers, Hidden, FFN, Vocab int
	MaxPositions               int
	Heads                      kernels.Heads
	Eps                        float32 // of every RMSNorm

	Tied                      bool // the head is the embedding table
	QKNorm                    bool // queries and keys are normalised per head
	QKVBias, OutBias, MLPBias bool

	// Mixture, unless it is zero, makes the MLPs sparse. Each expert has the width ExpertFFN.
	Mixture   kernels.Mixture
	ExpertFFN int

	// Format is that of the layers' dense matmuls, and ExpertFormat that of the experts.
	Format, ExpertFormat kernels.Format

	// RopeFrequencies holds Heads.Dim/2 angles per position, with any scaling applied.
	RopeFrequencies []float32
}

// hfConfig is what we use of config.json. A nil pointer stands for a value that is derived from others.
type hfConfig struct {
	Family        string   `json:"model_type"`
	Architectures []string `json:"architectures"`
	Layers        int      `json:"num_hidden_layers"`
	Hidden        int      `json:"hidden_size"`
	FFN           int      `json:"intermediate_size"`
	Vocab         int      `json:"vocab_size"`
	MaxPositions  int      `json:"max_position_embeddings"`
	QueryHeads    int      `json:"num_attention_heads"`
	KVHeads       *int     `json:"num_key_value_heads"`
	HeadDim       *int     `json:"head_dim"`
	Eps           float64  `json:"rms_norm_eps"`
	Activation    string   `json:"hidden_act"`
	Tied          bool     `json:"tie_word_embeddings"`
	AttentionBias bool     `json:"attention_bias"`
	MLPBias       bool     `json:"mlp_bias"`
	Causal        bool     `json:"is_causal"`

	UseWindow   bool     `json:"use_sliding_window"`
	Window      *int     `json:"sliding_window"`
	FirstWindow int      `json:"max_window_layers"`
	LayerTypes  []string `json:"layer_types"`

	RopeTheta         float64 `json:"rope_theta"`
	RotaryShare       float64 `json:"partial_rotary_factor"`
	OriginalPositions *int    `json:"original_max_position_embeddings"`
	RopeScaling       hfRope  `json:"rope_scaling"`    // Transformers 4
	RopeParameters    hfRope  `json:"rope_parameters"` // Transformers 5
}

// ReadConfig reads the config.json in dir. A setting that would change the arithmetic in a way that
// is not supported is an error that names it.
func ReadConfig(dir string) (Config, error) {
	path := filepath.Join(dir, configFile)
	var keys map[string]any
	err := jsonfile.ReadSmall(path, &keys)
	if errors.Is(err, os.ErrNotExist) {
		return Config{}, fmt.Errorf("%s is not a Hugging Face model folder: %w", dir, err)
	}
	if err != nil {
		return Config{}, err
	}
	family, _ := keys["model_type"].(string)
	settings, ok := familyDefaults(family)
	if !ok {
		return Config{}, fmt.Errorf("%s: model_type %q is not supported: use a qwen3, qwen2 or llama model", path, family)
	}
	if err := jsonfile.Read(path, &settings); err != nil {
		return Config{}, err
	}
	settings.Family = family // the decoder also takes a key in another case
	c, err := settings.resolve(keys)
	if err != nil {
		return Config{}, fmt.Errorf("%s: %w", path, err)
	}
	return c, nil
}

// familyDefaults returns the values that Transformers assumes for keys that a file leaves out.
func familyDefaults(family string) (hfConfig, bool) {
	h := hfConfig{
		Layers: 32, Hidden: 4096, QueryHeads: 32, Eps: 1e-6, Activation: "silu", Causal: true,
		RopeTheta: 10000, RotaryShare: 1,
	}
	switch family {
	case "llama":
		h.Vocab, h.FFN, h.MaxPositions = 32000, 11008, 2048
		h.UseWindow = true // Llama has no such switch, so a window counts wherever one is given
	case "qwen3":
		h.HeadDim = new(128)
		fallthrough
	case "qwen2":
		h.Vocab, h.FFN, h.MaxPositions = 151936, 22016, 32768
		h.KVHeads, h.Window, h.FirstWindow = new(32), new(4096), 28
	default:
		return hfConfig{}, false
	}
	return h, true
}

func (h hfConfig) resolve(keys map[string]any) (Config, error) {
	c := Config{
		Family: h.Family, Layers: h.Layers, Hidden: h.Hidden, FFN: h.FFN, Vocab: h.Vocab,
		MaxPositions: h.MaxPositions, Eps: float32(h.Eps), Tied: h.Tied,
		Heads: kernels.Heads{
			Query: h.QueryHeads,
			KV:    givenOr(h.KVHeads, h.QueryHeads),
			Dim:   givenOr(h.HeadDim, h.Hidden/max(h.QueryHeads, 1)),
		},
		QKNorm:  h.Family == "qwen3",
		QKVBias: h.Family == "qwen2" || h.AttentionBias,
		OutBias: h.Family != "qwen2" && h.AttentionBias,
		MLPBias: h.Family == "llama" && h.MLPBias,
	}
	if err := h.checkSupported(keys); err != nil {
		return Config{}, err
	}
	if err := c.checkSizes(); err != nil {
		return Config{}, err
	}
	if err := h.checkFullAttention(); err != nil {
		return Config{}, err
	}
	var err error
	c.RopeFrequencies, err = h.ropeFrequencies(c.Heads.Dim, keys)
	return c, err
}

func (h hfConfig) checkSupported(keys map[string]any) error {
	for _, refused := range []struct{ key, instead string }{
		{"quantization_config", "the model's bf16, fp16 or fp32 release"},
		{"num_experts", "a dense model"},
		{"num_local_experts", "a dense model"},
		{"per_layer_config", "a model whose layers are all alike"},
		{"auto_map", "a model that needs no code of its own, or remove the key if Transformers' own class runs it"},
	} {
		if jsonfile.IsSet(keys[refused.key]) {
			return fmt.Errorf("%s is not supported: use %s", refused.key, refused.instead)
		}
	}
	for _, class := range h.Architectures {
		if !strings.EqualFold(class, h.Family+"ForCausalLM") {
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

// checkFullAttention allows a sliding window only where no layer has it or no sequence can outgrow it.
func (h hfConfig) checkFullAttention() error {
	hasWindow := h.UseWindow && h.Window != nil
	if hasWindow && *h.Window >= h.MaxPositions {
		h.FirstWindow = h.Layers
	}
	for _, kind := range h.LayerTypes {
		harmless := kind == "sliding_attention" && hasWindow && *h.Window >= h.MaxPositions
		if kind != "full_attention" && !harmless {
			return fmt.Errorf("layer_types %q is not supported: no sliding_window (use_sliding_window) or other kind, only full_attention", kind)
		}
	}
	if hasWindow && h.LayerTypes == nil && h.FirstWindow < h.Layers {
		return fmt.Errorf("sliding_window %d (use_sliding_window) is not supported, only full attention", *h.Window)
	}
	return nil
}

func (c Config) checkSizes() error {
	// The limits are far above any published model, and keep products of sizes from overflowing.
	for _, size := range []struct {
		key                string
		value, step, limit int
	}{
		{"num_hidden_layers", c.Layers, 1, 1 << 10},
		{"hidden_size", c.Hidden, kernels.Align, 1 << 17},
		{"intermediate_size", c.FFN, kernels.Align, 1 << 19},
		{"vocab_size", c.Vocab, 1, 1 << 22},
		{"max_position_embeddings", c.MaxPositions, 1, 1 << 24},
		{"num_attention_heads", c.Heads.Query, 1, 1 << 10},
		{"num_key_value_heads", c.Heads.KV, 1, 1 << 10},
	} {
		if size.value < 1 || size.value > size.limit {
			return fmt.Errorf("%s must be from 1 to %d, not %d", size.key, size.limit, size.value)
		}
		if size.value%size.step != 0 {
			return fmt.Errorf("%s %d is not supported, only multiples of %d", size.key, size.value, size.step)
		}
	}
	if c.Heads.Query%c.Heads.KV != 0 {
		return fmt.Errorf("num_attention_heads %d is not a multiple of num_key_value_heads %d", c.Heads.Query, c.Heads.KV)
	}
	if c.Heads.Dim != 64 && c.Heads.Dim != 128 {
		return fmt.Errorf("head_dim %d (by default hidden_size / num_attention_heads) is not supported, only head sizes 64 and 128", c.Heads.Dim)
	}
	if c.Eps < 0 || math.IsInf(float64(c.Eps), 0) {
		return fmt.Errorf("rms_norm_eps must be a small positive number, not %v", c.Eps)
	}
	return nil
}

func givenOr[T any](given *T, fallback T) T {
	if given == nil {
		return fallback
	}
	return *given
}
