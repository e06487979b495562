package wire

import (
	"encoding/json"
	"errors"
	"fmt"
)

// The losses.
const (
	CrossEntropy       = "cross_entropy"
	ImportanceSampling = "importance_sampling"
	PPO                = "ppo"
	CISPO              = "cispo"
	DRO                = "dro"
)

// The names of a datum's inputs. Logprobs is also the name of its output.
const (
	TargetTokens = "target_tokens"
	Weights      = "weights"
	Logprobs     = "logprobs"
	Advantages   = "advantages"
)

// The keys of a loss's settings.
const (
	ClipLow     = "clip_low_threshold"
	ClipHigh    = "clip_high_threshold"
	Beta        = "beta"
	Temperature = "temperature" // extension: logprobs are those of this temperature
	Fresh       = "fresh"       // extension: if not 0, the sampler's forward pass is not reused
)

// NoTarget is an extension. As a target token, it says that the cell is not scored, its logprob is 0 and it adds no loss.
const NoTarget = -1

// The metrics of a forward pass.
const (
	MetricLoss   = "loss:sum"
	MetricRows   = "rows:sum"        // extension: tokens computed, after sharing prefixes
	MetricReused = "rows_reused:sum" // extension: those whose forward pass was the sampler's
)

// MaxData is the most sequences in one request or result. The SDK sends up to 1,024.
const MaxData = 8192

var errTooMuchData = fmt.Errorf("one message may hold at most %d sequences: split the batch", MaxData)

// maxInputs bounds a datum's inputs, of which an empty one takes twenty times its encoding in memory.
const maxInputs = 64

var errTooManyInputs = fmt.Errorf("a sequence may have at most %d loss_fn_inputs", maxInputs)

// Datum is one sequence. Row i of each input belongs to the logits at position i.
type Datum struct {
	Input  ModelInput         `json:"model_input"`
	Inputs map[string]*Tensor `json:"loss_fn_inputs"`
}

// ForwardRequest is the body of forward and forward_backward. As an extension, the ModelID of a ForwardOnly
// request may be a sampler's id. Its SeqID then implies no order.
type ForwardRequest struct {
	Turn
	Data        []Datum
	Loss        string
	LossConfig  map[string]float64
	ForwardOnly bool // as JSON, such a request goes to the forward route
}

type forwardInputJSON[Data any] struct {
	Data       Data               `json:"data"`
	Loss       string             `json:"loss_fn"`
	LossConfig map[string]float64 `json:"loss_fn_config,omitempty"`
}

type forwardJSON[Data any] struct {
	Turn
	Forward  *forwardInputJSON[Data] `json:"forward_input,omitempty"`
	Backward *forwardInputJSON[Data] `json:"forward_backward_input,omitempty"`
}

// MarshalJSON implements json.Marshaler.
func (r ForwardRequest) MarshalJSON() ([]byte, error) {
	input := &forwardInputJSON[[]Datum]{orEmpty(r.Data), r.Loss, r.LossConfig}
	if r.ForwardOnly {
		return json.Marshal(forwardJSON[[]Datum]{Turn: r.Turn, Forward: input})
	}
	return json.Marshal(forwardJSON[[]Datum]{Turn: r.Turn, Backward: input})
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *ForwardRequest) UnmarshalJSON(text []byte) error {
	var form forwardJSON[json.RawMessage]
	if err := json.Unmarshal(text, &form); err != nil {
		return err
	}
	*r = ForwardRequest{Turn: form.Turn, ForwardOnly: form.Backward == nil}
	input := form.Backward
	if r.ForwardOnly {
		input = form.Forward
	}
	if input == nil {
		return errors.New("the request has neither forward_backward_input nor forward_input")
	}
	r.Loss, r.LossConfig = input.Loss, input.LossConfig
	return eachElement(input.Data, r.addDatum)
}

func (r *ForwardRequest) addDatum(d Datum) error {
	if len(r.Data) == MaxData {
		return errTooMuchData
	}
	if len(d.Inputs) > maxInputs {
		return errTooManyInputs
	}
	r.Data = append(r.Data, d)
	return nil
}

// ForwardResult is the result of forward and forward_backward.
type ForwardResult struct {
	Logprobs []*Tensor // dense floats for each datum, shaped like its target tokens
	Metrics  map[string]float64
}

const outputType = "ArrayRecord"

type outputJSON struct {
	Logprobs *Tensor `json:"logprobs"`
}

type resultJSON[Outputs any] struct {
	Type    string             `json:"loss_fn_output_type"`
	Outputs Outputs            `json:"loss_fn_outputs"`
	Metrics map[string]float64 `json:"metrics"`
}

// MarshalJSON implements json.Marshaler.
func (r ForwardResult) MarshalJSON() ([]byte, error) {
	outputs := make([]outputJSON, len(r.Logprobs))
	for i, logprobs := range r.Logprobs {
		outputs[i].Logprobs = logprobs
	}
	return json.Marshal(resultJSON[[]outputJSON]{outputType, outputs, r.Metrics})
}

// UnmarshalJSON implements json.Unmarshaler.
func (r *ForwardResult) UnmarshalJSON(text []byte) error {
	var form resultJSON[json.RawMessage]
	if err := json.Unmarshal(text, &form); err != nil {
		return err
	}
	*r = ForwardResult{Metrics: form.Metrics}
	return eachElement(form.Outputs, func(output outputJSON) error { return r.addLogprobs(output.Logprobs) })
}

func (r *ForwardResult) addLogprobs(t *Tensor) error {
	if len(r.Logprobs) == MaxData {
		return errTooMuchData
	}
	if t == nil || t.Ints != nil || t.RowStarts != nil {
		return fmt.Errorf("output %d has no dense float logprobs", len(r.Logprobs))
	}
	if _, _, err := t.Dims(); err != nil {
		return fmt.Errorf("output %d: %w", len(r.Logprobs), err)
	}
	r.Logprobs = append(r.Logprobs, t)
	return nil
}
