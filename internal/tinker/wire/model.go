package wire

import (
	"encoding/json"
	"fmt"
	"strconv"
)

// DefaultAlpha is the LoRA alpha of an adapter whose client cannot name one.
const DefaultAlpha = 32

// LoRAConfig describes a new adapter. The three switches default to true.
type LoRAConfig struct {
	Rank         int   `json:"rank"`
	Seed         *Seed `json:"seed,omitempty"`
	TrainAttn    *bool `json:"train_attn,omitempty"`
	TrainMLP     *bool `json:"train_mlp,omitempty"`
	TrainUnembed *bool `json:"train_unembed,omitempty"`

	Alpha   float64  `json:"alpha,omitempty"`   // extension
	Targets []string `json:"targets,omitempty"` // extension: as lora.Config.Targets; replaces the switches
}

// Seed is a random seed. A negative one reads as its two's complement.
type Seed uint64

// UnmarshalJSON implements json.Unmarshaler.
func (s *Seed) UnmarshalJSON(text []byte) error {
	if signed, err := strconv.ParseInt(string(text), 10, 64); err == nil {
		*s = Seed(signed)
		return nil
	}
	if json.Unmarshal(text, (*uint64)(s)) != nil {
		return fmt.Errorf("the seed %.40s is not an integer of 64 bits", text)
	}
	return nil
}

// Optimizer names a family of optimizers.
type Optimizer struct {
	Type string `json:"type"`
}

// NewModel is what create_model and load_weights say about a model that they create.
type NewModel struct {
	SessionID  string         `json:"session_id,omitempty"`
	ModelSeqID *int64         `json:"model_seq_id,omitempty"` // from 0 within the session
	BaseModel  string         `json:"base_model,omitempty"`
	Metadata   map[string]any `json:"user_metadata,omitempty"`
	Optimizer  *Optimizer     `json:"optimizer_config,omitempty"`
}

// CreateModelRequest is the body of create_model. Its result is a [Model].
type CreateModelRequest struct {
	NewModel
	LoRA *LoRAConfig `json:"lora_config"`
}

// Model is the body of get_info and unload_model, and the result of create_model and unload_model.
type Model struct {
	ModelID string `json:"model_id"`
}

// ModelInfo answers get_info.
type ModelInfo struct {
	ModelID   string    `json:"model_id"`
	Data      ModelData `json:"model_data"`
	IsLoRA    bool      `json:"is_lora"`
	Rank      int       `json:"lora_rank"`
	ModelName string    `json:"model_name"`
}

// ModelData tells a client where to find the tokenizer.
type ModelData struct {
	ModelName   string `json:"model_name"`
	TokenizerID string `json:"tokenizer_id,omitempty"`
}

// Turn places a call in its model's order. A client numbers all of a model's calls 1, 2, 3 and so on.
type Turn struct {
	ModelID string `json:"model_id,omitempty"`
	SeqID   int64  `json:"seq_id,omitempty"`
}

// OptimStepRequest is the body of optim_step.
type OptimStepRequest struct {
	Turn
	Adam  *AdamParams `json:"adam_params,omitempty"`
	Other *Optimizer  `json:"optimizer_params,omitempty"` // in place of Adam
}

// AdamParams are the settings of one step of AdamW.
type AdamParams struct {
	LearningRate float64 `json:"learning_rate"`
	Beta1        float64 `json:"beta1"`
	Beta2        float64 `json:"beta2"`
	Eps          float64 `json:"eps"`
	WeightDecay  float64 `json:"weight_decay"`
	GradClip     float64 `json:"grad_clip_norm"`
}

// UnmarshalJSON fills in the defaults, which older clients leave out.
func (p *AdamParams) UnmarshalJSON(text []byte) error {
	type plain AdamParams
	*p = AdamParams{LearningRate: 1e-4, Beta1: 0.9, Beta2: 0.95, Eps: 1e-12}
	return json.Unmarshal(text, (*plain)(p))
}

// MetricGradNorm is an extension in [OptimStepResult]: the gradient's norm before clipping.
const MetricGradNorm = "grad_norm"

// OptimStepResult is the result of optim_step.
type OptimStepResult struct {
	Metrics map[string]float64 `json:"metrics"`
}

// SaveRequest is the body of save_weights, save_weights_for_sampler and save_weights_external.
type SaveRequest struct {
	Turn
	Name       string            `json:"path,omitempty"`
	TTLSeconds *int64            `json:"ttl_seconds,omitempty"`
	Overwrite  bool              `json:"overwrite,omitempty"`
	Metadata   map[string]string `json:"user_metadata,omitempty"`

	// SamplerSeqID, without a name, asks for an ephemeral sampler: one that is not stored.
	SamplerSeqID *int64 `json:"sampling_session_seq_id,omitempty"`
	// Kind "inflight" asks for an ephemeral sampler that follows the model's later saves of that kind.
	Kind string `json:"kind,omitempty"`
	// Recipients asks save_weights_external to encrypt the files.
	Recipients []string `json:"age_encryption_recipients,omitempty"`
}

// SaveResult has a tinker:// path, or for an ephemeral sampler its id.
type SaveResult struct {
	Path      string `json:"path,omitempty"`
	SamplerID string `json:"sampling_session_id,omitempty"`
}

// LoadRequest is the body of load_weights. It has either a Turn or a NewModel.
type LoadRequest struct {
	Turn
	NewModel
	Path          string `json:"path"`
	WithOptimizer bool   `json:"optimizer"`
}

// LoadResult is the result of load_weights.
type LoadResult struct {
	Path    string `json:"path"`
	ModelID string `json:"model_id"`
}
