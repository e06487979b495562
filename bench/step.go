package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"strings"
	"time"

	"lockstep/internal/hub"
	"lockstep/kernels"
	"lockstep/model"
)

// StepOptions describes the steps to time. Zero values choose defaults that suit the device.
type StepOptions struct {
	Model        string // one of Shapes, with random weights, or else a folder or a Hugging Face name
	Steps        int
	Groups       int // prompts in a step
	Samples      int // completions of each
	PromptTokens int
	NewTokens    int
	Rank         int
	Memory       int       // a ceiling in bytes
	Log          io.Writer // for download progress and notices; nil discards them
}

// StepReport is the result of Step.
type StepReport struct {
	Device       Device   `json:"device"`
	Model        string   `json:"model"`
	Groups       int      `json:"groups"`
	Samples      int      `json:"samples"`
	PromptTokens int      `json:"prompt_tokens"`
	NewTokens    int      `json:"new_tokens"`
	Rank         int      `json:"rank"`
	Memory       Memory   `json:"memory"`
	LoadSeconds  float64  `json:"load_seconds"`
	Steps        []Update `json:"steps"`

	plan string
}

// Memory is the engine's plan, in bytes.
type Memory struct {
	Weights   int `json:"weights"`
	Adapters  int `json:"adapters"`
	Workspace int `json:"workspace"`
	Overhead  int `json:"overhead"`
}

// Step times whole GRPO steps on random prompts, by phase. The report is nil if the model did not load.
func Step(ctx context.Context, device kernels.Backend, o StepOptions) (*StepReport, error) {
	if min(o.Steps, o.Groups, o.Samples, o.PromptTokens, o.NewTokens, o.Rank, o.Memory) < 0 {
		return nil, errors.New("the sizes of a benchmark cannot be negative")
	}
	name := cmp.Or(o.Model, byDevice(device, "smollm2-135m", "qwen3-0.6b"))
	started := time.Now()
	t, err := o.start(ctx, device, name)
	if err != nil {
		return nil, err
	}
	defer t.engine.Close()
	plan := t.engine.Memory()
	report := &StepReport{
		Device: describe(device), Model: name, Rank: t.rank,
		Groups: t.groups, Samples: t.samples, PromptTokens: t.promptTokens, NewTokens: t.newTokens,
		Memory:      Memory{plan.Weights, plan.Adapters, plan.Workspace, plan.Overhead},
		LoadSeconds: time.Since(started).Seconds(),
		plan:        plan.String(),
	}
	report.Steps, err = t.run(ctx, cmp.Or(o.Steps, 3))
	return report, err
}

func (o StepOptions) start(ctx context.Context, device kernels.Backend, name string) (*training, error) {
	if c, ok := shapes()[name]; ok {
		return o.job(device, c).start(ctx, device, c, model.RandomWeights(0))
	}
	log := cmp.Or(o.Log, io.Discard)
	dir, err := hub.Resolve(ctx, name, hub.Options{Progress: log})
	if err != nil {
		return nil, fmt.Errorf("%w (the shapes that need no files are %s)", err, strings.Join(Shapes(), ", "))
	}
	c, err := model.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	weights, err := model.OpenCheckpoint(dir, c, func(text string) { _, _ = fmt.Fprintln(log, "notice:", text) })
	if err != nil {
		return nil, err
	}
	defer func() { _ = weights.Close() }() // it was only read
	return o.job(device, c).start(ctx, device, c, weights)
}

// job rewards even token ids, which gives every group a gradient. On a GPU its sequences cross a span.
func (o StepOptions) job(device kernels.Backend, c model.Config) job {
	promptTokens := cmp.Or(o.PromptTokens, byDevice(device, 64, 448))
	return job{
		groups:       cmp.Or(o.Groups, byDevice(device, 4, 16)),
		samples:      cmp.Or(o.Samples, 8),
		promptTokens: promptTokens,
		newTokens:    cmp.Or(o.NewTokens, byDevice(device, 32, 128)),
		rank:         cmp.Or(o.Rank, defaultRank),
		memory:       o.Memory,
		learningRate: 1e-4,
		prompt:       func(rng *rand.Rand, _ int) []int32 { return randomTokens(rng, promptTokens, c.Vocab) },
		reward: func(_, completion []int32) float64 {
			return share(completion, func(token int32) bool { return token%2 == 0 })
		},
	}
}

func (r *StepReport) String() string {
	lines := []string{"step\tsample s\ttrain s\toptimizer s\ttotal s\tsampled tokens/s\ttrained rows/s\tgrad norm"}
	for _, u := range r.Steps {
		lines = append(lines, fmt.Sprintf("%d\t%.3f\t%.3f\t%.3f\t%.3f\t%.0f\t%.0f\t%.3g",
			u.Step, u.SampleSeconds, u.TrainSeconds, u.OptimizerSeconds, u.SampleSeconds+u.TrainSeconds+u.OptimizerSeconds,
			float64(u.TokensSampled)/u.SampleSeconds, float64(u.RowsTrained)/u.TrainSeconds, u.GradNorm))
	}
	return fmt.Sprintf("%s on %v, loaded in %.1f s\n%d prompts of %d tokens, %d completions of %d tokens each, rank %d\n%s\n%s\n%s",
		r.Model, r.Device, r.LoadSeconds, r.Groups, r.PromptTokens, r.Samples, r.NewTokens, r.Rank,
		r.plan, table(lines), agreement(r.Steps))
}

func agreement(updates []Update) string {
	tokens := 0
	for _, u := range updates {
		tokens += u.TokensSampled
	}
	return fmt.Sprintf("sampler and trainer agree in every bit on the %d tokens of %d steps", tokens, len(updates))
}
