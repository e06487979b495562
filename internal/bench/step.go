package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"time"

	"lockstep/kernels"
	"lockstep/model"
)

// StepOptions describes the steps to time. Zero values choose defaults that suit the device.
type StepOptions struct {
	Model    string // one of Shapes, with random weights, or else a folder or a Hugging Face name
	Quantize string // as model.Config.Quantized takes it
	Kind     string // "grpo", the default, or "sft"
	Steps    int
	Rank     int
	Memory   int       // a ceiling in bytes
	Log      io.Writer // for download progress and notices; nil discards them

	// GRPO only.
	Groups       int // prompts in a step
	Samples      int // completions of each
	PromptTokens int
	NewTokens    int
	NoReuse      bool // the trainer computes the forward pass again, so that every token is checked

	// SFT only.
	Sequences int // in a step
	Length    int // of each
}

// StepReport is the result of Step.
type StepReport struct {
	Header
	Model        string `json:"model"`
	Quantize     string `json:"quantize,omitempty"`
	Groups       int    `json:"groups,omitempty"`
	Samples      int    `json:"samples,omitempty"`
	PromptTokens int    `json:"prompt_tokens,omitempty"`
	NewTokens    int    `json:"new_tokens,omitempty"`
	Sequences    int    `json:"sequences,omitempty"`
	Length       int    `json:"length,omitempty"`
	Rank         int    `json:"rank"`
	Reuse        bool   `json:"reuse"`

	Memory          Memory     `json:"memory"`
	PeakMemory      PeakMemory `json:"peak_memory"`
	LoadSeconds     float64    `json:"load_seconds"`
	TotalSeconds    float64    `json:"total_seconds"` // of loading and all steps
	StepSeconds     float64    `json:"step_seconds"`  // the median, without step 1 if there are others
	TokensPerSecond float64    `json:"tokens_per_s"`  // in such a step: GRPO's completions, or SFT's sequences
	Steps           []Update   `json:"steps"`

	plan string
}

// Step times whole training steps on random tokens, by phase. The report is nil if the model did not load.
func Step(ctx context.Context, device kernels.Backend, o StepOptions) (*StepReport, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	o = o.withDefaults(device)
	started := time.Now()
	var t *training
	err := withModel(ctx, o.Model, o.Quantize, o.Log, func(c model.Config, weights model.Source) (err error) {
		t, err = o.job(c).start(ctx, device, c, weights)
		return err
	})
	if err != nil {
		return nil, err
	}
	defer t.engine.Close()
	plan := t.engine.Memory()
	r := &StepReport{
		Header: newHeader("step", device), Model: o.Model, Quantize: o.Quantize, Rank: o.Rank, Reuse: t.reuse,
		Groups: o.Groups, Samples: o.Samples, PromptTokens: o.PromptTokens, NewTokens: o.NewTokens,
		Sequences: o.Sequences, Length: o.Length,
		Memory:      Memory{plan.Total(), plan.Weights, plan.Adapters, plan.Workspace, plan.Overhead},
		LoadSeconds: time.Since(started).Seconds(),
		plan:        plan.String(),
	}
	r.Kind = o.Kind
	gradient := t.grpoGradient
	if o.Kind == "sft" {
		gradient = t.sftGradient
	}
	r.Steps, err = t.run(ctx, o.Steps, gradient)
	r.TotalSeconds, r.PeakMemory = time.Since(started).Seconds(), peakMemory(plan)
	if err == nil {
		r.StepSeconds = r.usual(func(u Update) float64 { return u.Seconds })
		r.TokensPerSecond = float64(r.tokens()) / r.StepSeconds
	}
	return r, err
}

// maxStepTokens refuses a mistyped size before the host's memory is spent on it.
const maxStepTokens = 1 << 28

func (o StepOptions) check() error {
	sizes := []int{o.Groups, o.Samples, o.PromptTokens + o.NewTokens, o.Sequences, o.Length}
	tokens := 1.0
	for _, size := range sizes {
		tokens *= float64(max(size, 1))
	}
	switch {
	case min(o.Steps, o.Groups, o.Samples, o.PromptTokens, o.NewTokens, o.Sequences, o.Length, o.Rank, o.Memory) < 0:
		return errNegative
	case o.Kind != "" && o.Kind != "grpo" && o.Kind != "sft":
		return fmt.Errorf("unknown kind of step %q: use grpo or sft", o.Kind)
	case o.Kind == "sft" && (max(o.Groups, o.Samples, o.PromptTokens, o.NewTokens) > 0 || o.NoReuse):
		return errors.New("an SFT step samples nothing: size it by sequences and length only")
	case o.Kind != "sft" && max(o.Sequences, o.Length) > 0:
		return errors.New("sequences and length size an SFT step: set the kind to sft")
	case o.Length == 1:
		return errors.New("a sequence needs a length of at least 2")
	case tokens > maxStepTokens:
		return fmt.Errorf("a step can have at most %d tokens", maxStepTokens)
	}
	return nil
}

var errNegative = errors.New("the sizes of a benchmark cannot be negative")

// withDefaults gives a GPU sequences that cross a span.
func (o StepOptions) withDefaults(device kernels.Backend) StepOptions {
	o.Model = cmp.Or(o.Model, defaultModel(device))
	o.Kind = cmp.Or(o.Kind, "grpo")
	o.Steps = cmp.Or(o.Steps, 3)
	o.Rank = cmp.Or(o.Rank, defaultRank)
	if o.Kind == "sft" {
		o.Sequences = cmp.Or(o.Sequences, byDevice(device, 2, 8))
		o.Length = cmp.Or(o.Length, byDevice(device, 512, 2048))
		return o
	}
	o.Groups = cmp.Or(o.Groups, byDevice(device, 4, 16))
	o.Samples = cmp.Or(o.Samples, 8)
	o.PromptTokens = cmp.Or(o.PromptTokens, byDevice(device, 64, 448))
	o.NewTokens = cmp.Or(o.NewTokens, byDevice(device, 32, 128))
	return o
}

func defaultModel(device kernels.Backend) string {
	return byDevice(device, "smollm2-135m", "qwen3-0.6b")
}

// job rewards even token ids, which gives every group a gradient.
func (o StepOptions) job(c model.Config) job {
	promptTokens := cmp.Or(o.Length, o.PromptTokens)
	return job{
		groups:       cmp.Or(o.Sequences, o.Groups),
		samples:      max(o.Samples, 1),
		promptTokens: promptTokens,
		newTokens:    o.NewTokens,
		rank:         o.Rank,
		memory:       o.Memory,
		stepTokens:   o.Groups * (o.PromptTokens + o.Samples*o.NewTokens), // without reuse too, for the same plan
		reuse:        o.Kind == "grpo" && !o.NoReuse,
		learningRate: 1e-4,
		prompt:       func(rng *rand.Rand, _ int) []int32 { return randomTokens(rng, promptTokens, c.Vocab) },
		reward: func(_, completion []int32) float64 {
			return share(completion, func(token int32) bool { return token%2 == 0 })
		},
	}
}

func (r *StepReport) tokens() int { return r.Groups*r.Samples*r.NewTokens + r.Sequences*r.Length }

// usual leaves out step 1, with its one-off work, if there are others.
func (r *StepReport) usual(phase func(Update) float64) float64 {
	if len(r.Steps) == 0 {
		return 0
	}
	var seconds []float64
	for _, u := range r.Steps[min(1, len(r.Steps)-1):] {
		seconds = append(seconds, phase(u))
	}
	return median(seconds)
}

func (r *StepReport) workload() string {
	name := quantized(r.Model, r.Quantize)
	if r.Kind == "sft" {
		return fmt.Sprintf("SFT of %s, rank %d, %d sequences of %d tokens", name, r.Rank, r.Sequences, r.Length)
	}
	reuse := "off"
	if r.Reuse {
		reuse = "on"
	}
	return fmt.Sprintf("GRPO of %s, rank %d, %d prompts of %d tokens, %d completions of %d tokens each, reuse %s",
		name, r.Rank, r.Groups, r.PromptTokens, r.Samples, r.NewTokens, reuse)
}

func (r *StepReport) figures() []figure {
	return []figure{
		{"load", r.LoadSeconds},
		{"sample", r.usual(func(u Update) float64 { return u.SampleSeconds })},
		{"train", r.usual(func(u Update) float64 { return u.TrainSeconds })},
		{"optimizer", r.usual(func(u Update) float64 { return u.OptimizerSeconds })},
		{"step", r.StepSeconds},
	}
}

func (r *StepReport) String() string {
	lines := []string{"step\tsample s\ttrain s\tcheck s\toptimizer s\ttotal s\ttokens/s\trows trained\treused\tgrad norm"}
	for _, u := range r.Steps {
		lines = append(lines, fmt.Sprintf("%d\t%.3f\t%.3f\t%.3f\t%.3f\t%.3f\t%.0f\t%d\t%d\t%.3g",
			u.Step, u.SampleSeconds, u.TrainSeconds, u.CheckSeconds, u.OptimizerSeconds, u.Seconds,
			float64(r.tokens())/u.Seconds, u.RowsTrained, u.RowsReused, u.GradNorm))
	}
	return fmt.Sprintf("%s\non %v\n%s\n%s\nloaded in %.1f s, %.1f s in all, %v\n%s%v",
		r.workload(), r.Device, r.plan, table(lines), r.LoadSeconds, r.TotalSeconds, r.PeakMemory, agreement(r.Steps), r.Comparison)
}

func agreement(updates []Update) string {
	tokens := 0
	for _, u := range updates {
		tokens += u.TokensChecked
	}
	return fmt.Sprintf("two forward passes agree in every bit on the %d tokens that were checked in %d steps", tokens, len(updates))
}
