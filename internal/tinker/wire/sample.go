package wire

import (
	"encoding/json"
	"errors"
	"fmt"
)

// SamplerSource names the weights to sample from: a tinker:// path, or without one the base model.
type SamplerSource struct {
	BaseModel string `json:"base_model,omitempty"`
	ModelPath string `json:"model_path,omitempty"`
}

// CreateSamplerRequest is the body of create_sampling_session.
type CreateSamplerRequest struct {
	SessionID    string `json:"session_id"`
	SamplerSeqID int64  `json:"sampling_session_seq_id"` // from 0 within the session, counting ephemeral samplers too
	SamplerSource
}

// Sampler answers create_sampling_session, and is the body of the extension unload_sampler.
type Sampler struct {
	SamplerID string `json:"sampling_session_id"`
}

// SamplerInfo answers samplers/{id}.
type SamplerInfo struct {
	SamplerID string `json:"sampler_id"`
	SamplerSource
}

// SampleRequest is the body of asample. It has either a SamplerID and a SeqID, or a SamplerSource.
type SampleRequest struct {
	SamplerID string `json:"sampling_session_id,omitempty"`
	SeqID     *int64 `json:"seq_id,omitempty"` // tells a retry from a new request, and implies no order
	SamplerSource

	Prompt  ModelInput     `json:"prompt"`
	Samples *int           `json:"num_samples,omitempty"` // 1 by default
	Params  SamplingParams `json:"sampling_params"`

	PromptLogprobs bool    `json:"prompt_logprobs,omitempty"`
	PromptTopK     int     `json:"topk_prompt_logprobs,omitempty"`
	PromptLastN    int     `json:"prompt_logprobs_last_n,omitempty"` // limits those two to the prompt's end
	PromptTargets  *Tensor `json:"target_prompt_logprobs,omitempty"` // [prompt-1, K] tokens to score; -1 is none
	PromptDraws    int     `json:"prompt_alt_tokens_k,omitempty"`    // tokens to draw after each prompt token but the last
	SampleTopK     int     `json:"topk_sample_logprobs,omitempty"`
}

// SamplingParams says how tokens are drawn.
type SamplingParams struct {
	MaxTokens   *int     `json:"max_tokens,omitempty"`
	Temperature *float64 `json:"temperature,omitempty"` // 1 by default
	TopP        *float64 `json:"top_p,omitempty"`       // 1 by default
	TopK        int      `json:"top_k,omitempty"`       // -1 and 0 keep all tokens
	Seed        *Seed    `json:"seed,omitempty"`
	Stop        *Stop    `json:"stop,omitempty"`

	StrictSeed  bool  `json:"strict_seed,omitempty"`  // extension: Seed is used as it is, and Stop replaces the model's stops
	FirstSample int   `json:"first_sample,omitempty"` // extension: as engine.Request.FirstSample
	Train       *bool `json:"train,omitempty"`        // extension: false says that no gradient will be taken of these samples
}

// Stop has strings or tokens that end a sample, besides the model's own. An empty Stop turns those off too.
type Stop struct {
	Strings []string
	Tokens  []int32
}

// MarshalJSON implements json.Marshaler.
func (s Stop) MarshalJSON() ([]byte, error) {
	switch {
	case len(s.Strings) == 0:
		return json.Marshal(orEmpty(s.Tokens))
	case len(s.Tokens) == 0:
		return json.Marshal(s.Strings)
	}
	return nil, errors.New("stop cannot hold both strings and tokens")
}

// UnmarshalJSON implements json.Unmarshaler.
func (s *Stop) UnmarshalJSON(text []byte) error {
	var one string
	var tokens []int32
	var several []string
	switch {
	case json.Unmarshal(text, &one) == nil:
		*s = Stop{Strings: []string{one}}
	case json.Unmarshal(text, &tokens) == nil:
		*s = Stop{Tokens: tokens}
	case json.Unmarshal(text, &several) == nil:
		*s = Stop{Strings: several}
	default:
		return errors.New("stop must be a string, a list of strings or a list of tokens")
	}
	return nil
}

// SampleResult is the result of asample. Fields without a JSON name exist only in protobuf, because only
// clients that read it ask for them.
type SampleResult struct {
	Sequences      []Sequence `json:"sequences"`
	PromptLogprobs Floats     `json:"prompt_logprobs,omitempty"` // for each prompt token; NaN where there is none
	PromptTop      Top        `json:"topk_prompt_logprobs,omitempty"`
	CachedTokens   int        `json:"prompt_cache_hit_tokens,omitempty"`

	TargetLogprobs             *Tensor `json:"-"` // laid out like the request's PromptTargets
	DrawnTokens, DrawnLogprobs *Tensor `json:"-"` // [prompt-1, PromptDraws]
}

// The reasons for a sequence's end.
const (
	Stopped   = "stop"
	Truncated = "length"
)

// Sequence is one completion. It includes the tokens that stopped it.
type Sequence struct {
	StopReason string  `json:"stop_reason"`
	Tokens     []int32 `json:"tokens"`
	Logprobs   Floats  `json:"logprobs"`
	Top        Top     `json:"-"`
}

// Top has the likeliest tokens at each position, best first, and nil where there are none.
type Top [][]Alternative

// Alternative is a token and its logprob. In JSON it is a list of the two.
type Alternative struct {
	Token   int32
	Logprob float32
}

// MarshalJSON implements json.Marshaler.
func (a Alternative) MarshalJSON() ([]byte, error) {
	return append(appendFloat(fmt.Appendf(nil, "[%d,", a.Token), a.Logprob), ']'), nil
}

// UnmarshalJSON implements json.Unmarshaler.
func (a *Alternative) UnmarshalJSON(text []byte) error {
	return json.Unmarshal(text, &[2]any{&a.Token, (*nullableFloat)(&a.Logprob)})
}
