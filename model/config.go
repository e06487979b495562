package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"

	"lockstep/internal/jsonfile"
	"lockstep/kernels"
)

const configFile = "config.json"

// Config is the shape of a model, with every default of its family filled in.
type Config struct {
	Family                     string // "qwen3", "qwen3_moe", "gpt_oss", "qwen2" or "llama"
	Layers, Hidden, FFN, Vocab int    // FFN is the width of a dense MLP, or 0 if there is none
	MaxPositions               int
	Heads                      kernels.Heads
	Eps                        float32 // of every RMSNorm

	Tied                      bool // the head is the embedding table
	QKNorm                    bool // queries and keys are normalised per head
	QKVBias, OutBias, MLPBias bool // MLPBias covers routers and experts too

	Windows []int // each layer's kernels.Focus.Window, or nil if all have full attention
	Sinks   bool

	// Mixture, unless it is zero, makes the MLPs sparse, but for DenseLayers. Each expert has the width ExpertFFN.
	Mixture         kernels.Mixture
	ExpertFFN       int
	DenseLayers     []int
	NormaliseRoutes bool // the weights of a row's experts add up to 1
	// The experts' kernels.Gate.
	GateLimit, GateSharpness float32

	// Format is that of the layers' dense matmuls, and ExpertFormat that of the experts.
	Format, ExpertFormat kernels.Format
	// Unpacked is nil unless bitsandbytes wrote the checkpoint. It holds the projections that were left out.
	Unpacked map[string]bool

	// RopeFrequencies holds Heads.Dim/2 angles per position, with any scaling applied.
	RopeFrequencies []float32
	RopeScale       float32 // YaRN's factor on cosines and sines, or 0 for none
}

// Sparse reports whether a layer's MLP is a mixture of experts.
func (c Config) Sparse(layer int) bool {
	return c.Mixture.Experts > 0 && !slices.Contains(c.DenseLayers, layer)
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

	Experts       *int    `json:"num_experts"`
	LocalExperts  *int    `json:"num_local_experts"` // another name for it
	ActiveExperts int     `json:"num_experts_per_tok"`
	ExpertFFN     int     `json:"moe_intermediate_size"`
	SparseStep    int     `json:"decoder_sparse_step"`
	DenseLayers   []int   `json:"mlp_only_layers"`
	NormaliseTopK bool    `json:"norm_topk_prob"`
	GateLimit     float32 `json:"swiglu_limit"`
	GateSharpness float32 `json:"swiglu_alpha"`

	Quantization hfQuantization `json:"quantization_config"`
	Version      string         `json:"transformers_version"`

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
		return Config{}, fmt.Errorf("%s: %w", path, refuseFamily(family, keys))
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

func (h hfConfig) resolve(keys map[string]any) (Config, error) {
	c := Config{
		Family: h.Family, Layers: h.Layers, Hidden: h.Hidden, FFN: h.FFN, Vocab: h.Vocab,
		MaxPositions: h.MaxPositions, Eps: float32(h.Eps), Tied: h.Tied,
		Heads: kernels.Heads{
			Query: h.QueryHeads,
			KV:    givenOr(h.KVHeads, h.QueryHeads),
			Dim:   givenOr(h.HeadDim, h.Hidden/max(h.QueryHeads, 1)),
		},
		QKNorm:  h.Family == qwen3 || h.Family == qwen3MoE,
		QKVBias: h.Family == qwen2 || h.AttentionBias,
		OutBias: h.Family != qwen2 && h.AttentionBias,
		MLPBias: h.Family == gptOSS || h.Family == llama && h.MLPBias,
		Sinks:   h.Family == gptOSS,
	}
	if err := cmp.Or(h.checkSupported(keys), c.checkSizes()); err != nil {
		return Config{}, err
	}
	// Each step may use what those before it have set.
	for _, step := range []func(*Config, map[string]any) error{h.setMixture, h.setRope, h.setWindows, h.setFormats} {
		if err := step(&c, keys); err != nil {
			return Config{}, err
		}
	}
	return c, nil
}

// maxPositions is where fp32 stops counting exactly.
const maxPositions = 1 << 24

// size is a setting that must be a positive multiple of step, up to limit.
type size struct {
	key                string
	value, step, limit int
}

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.value < 1 || s.value > s.limit {
			return fmt.Errorf("%s must be from 1 to %d, not %d", s.key, s.limit, s.value)
		}
		if s.value%s.step != 0 {
			return fmt.Errorf("%s %d is not supported, only multiples of %d", s.key, s.value, s.step)
		}
	}
	return nil
}

func (c Config) checkSizes() error {
	// The limits are far above any published model, and keep products of sizes from overflowing.
	if err := checkSizes(
		size{"num_hidden_layers", c.Layers, 1, 1 << 10},
		size{"hidden_size", c.Hidden, kernels.Align, 1 << 17},
		size{"intermediate_size", c.FFN, kernels.Align, 1 << 19},
		size{"vocab_size", c.Vocab, 1, 1 << 22},
		size{"max_position_embeddings", c.MaxPositions, 1, maxPositions},
		size{"num_attention_heads", c.Heads.Query, 1, 1 << 10},
		size{"num_key_value_heads", c.Heads.KV, 1, 1 << 10},
	); err != nil {
		return err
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
