// Package run turns a project into work: it checks the project against its model, sizes the engine,
// and wires rows and rewards to a training loop or an evaluation. It also owns the run folder.
//
// Invariants:
//   - Whatever can be refused without the model's weights is refused by Prepare, before they are fetched.
//   - A folder that holds anything is never written to.
//   - However a run ends, short of a kill, its adapter is saved. After an interrupt, it is that of the
//     last logged step.
package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/console"
	"lockstep/internal/hub"
	"lockstep/internal/project"
	"lockstep/internal/reward"
	"lockstep/internal/schedule"
	"lockstep/lora"
	"lockstep/model"
	"lockstep/model/chat"
)

// Options says which project to prepare, and for what.
type Options struct {
	Dir string
	project.Options
	Eval      *EvalOptions // nil prepares for training
	Console   *console.Console
	Downloads io.Writer // for their progress
}

// Job is a project that is ready for an engine.
type Job struct {
	Config project.Config

	dir      string
	eval     *EvalOptions
	console  *console.Console
	scorer   *reward.Scorer // nil for SFT
	modelDir string
	model    model.Config
	format   *chat.Format
	layout   *lora.Layout
	loaded   *lora.Weights // model.adapter, if it is set

	train, heldOut dataset
	plan           *schedule.Plan // nil for an evaluation
}

// Prepare loads and checks a project. It fetches the model's small files, but not its weights.
func Prepare(ctx context.Context, o Options) (*Job, error) {
	p, err := project.Load(o.Dir, o.Options)
	if p == nil {
		return nil, err
	}
	for _, notice := range p.Notices {
		o.Console.Printf("notice: %s", notice)
	}
	j := &Job{Config: p.Config, dir: p.Dir, eval: o.Eval, console: o.Console}
	if j.isRL() {
		var rewardErr error
		j.scorer, rewardErr = reward.Open(ctx, p, reward.Options{Output: o.Console})
		err = errors.Join(err, rewardErr)
	}
	if err == nil {
		err = j.readModel(ctx, o.Downloads)
	}
	if err == nil {
		err = j.readRows(ctx, p)
	}
	if err != nil {
		return nil, errors.Join(err, j.Close())
	}
	return j, nil
}

// Close stops the reward workers.
func (j *Job) Close() error {
	if j.scorer == nil {
		return nil
	}
	return j.scorer.Close()
}

func (j *Job) isRL() bool { return j.Config.DatasetType == project.RL }

func (j *Job) readModel(ctx context.Context, downloads io.Writer) (err error) {
	c := j.Config.Model
	if j.modelDir, err = hub.Resolve(ctx, c.Path, hub.Options{SkipWeights: true, Progress: downloads}); err != nil {
		return err
	}
	if j.model, err = model.ReadConfig(j.modelDir); err != nil {
		return err
	}
	if err := j.checkLocalWeights(); err != nil {
		return err
	}
	if j.format, err = chat.Load(j.modelDir); err != nil {
		return err
	}
	if c.Adapter == "" {
		adapter := lora.Config{Rank: c.Rank, Alpha: c.Alpha, Targets: c.Targets, Seed: j.Config.Trainer.Seed}
		j.layout, err = lora.NewLayout(j.model.Sites(), adapter)
		return err
	}
	if j.loaded, err = lora.Read(c.Adapter, j.model.Sites()); err != nil {
		return err
	}
	j.layout = j.loaded.Layout
	// The adapter's shape wins over the settings, and run.json records what was trained.
	shape, m := j.layout.Config, &j.Config.Model
	m.Rank, m.Alpha, m.Targets = shape.Rank, shape.Alpha, shape.Targets
	return nil
}

// checkLocalWeights reads the headers of a folder's weights. A hub model's are checked once fetched.
func (j *Job) checkLocalWeights() error {
	if j.modelDir != j.Config.Model.Path {
		return nil
	}
	checkpoint, err := model.OpenCheckpoint(j.modelDir, j.model, nil)
	if err != nil {
		return err
	}
	return checkpoint.Close()
}

func (j *Job) readRows(ctx context.Context, p *project.Project) (err error) {
	j.train.rows, j.heldOut.rows = p.Train, p.Eval
	if j.eval != nil {
		j.train.rows, j.heldOut.rows = nil, j.eval.choose(p)
	}
	var problems project.Problems
	j.tokenize(ctx, &j.train, &problems)
	j.tokenize(ctx, &j.heldOut, &problems)
	if err := cmp.Or(ctx.Err(), problems.Err()); err != nil || j.eval != nil {
		return err
	}
	j.plan, err = schedule.New(j.schedule(), len(j.train.rows))
	return err
}

// window returns the most tokens that a sequence may have, and what sets that limit.
func (j *Job) window() (tokens int, source string) {
	if limit := j.Config.Rollout.MaxContextWindow; j.isRL() && limit < j.model.MaxPositions {
		return limit, "rollout.max_context_window"
	}
	return j.model.MaxPositions, "the model's context"
}

// context returns the longest sequence of the job.
func (j *Job) context() int {
	longest := max(j.train.longest, j.heldOut.longest)
	if !j.isRL() {
		return longest
	}
	window, _ := j.window()
	return min(longest+j.maxTokens(), window)
}

// maxTokens returns the length limit of a completion, which the context may lower.
func (j *Job) maxTokens() int {
	window, _ := j.window()
	return min(cmp.Or(j.Config.Rollout.MaxTokens, window), window)
}

// Limits returns what the engine must have room for.
func (j *Job) Limits() engine.Limits {
	limits := engine.Limits{
		Memory:    int(j.Config.Engine.Memory),
		Context:   j.context(),
		Sequences: 1,
		Rank:      j.layout.Config.Rank,
		Inference: j.eval != nil,
		Snapshots: 1, // a step releases its own before the next takes one
	}
	if j.loaded != nil && j.eval == nil {
		limits.Snapshots++ // the KL reference
	}
	switch {
	case j.isRL() && j.eval != nil:
		limits.Sequences = len(j.heldOut.rows) * j.eval.Samples
	case j.isRL():
		d := j.Config.Data
		limits.Sequences = max(d.BatchSize*d.GroupSize, len(j.heldOut.rows))
		// Set with or without reuse, so that both have the same plan and train the same adapter.
		limits.StepTokens = d.BatchSize * (j.train.longest + d.GroupSize*j.maxTokens())
	}
	return limits
}

// Describe returns a few lines on the model, the data and the length of a training job.
func (j *Job) Describe() string {
	c := j.Config
	lines := []string{
		fmt.Sprintf("model      %s (%s, %d layers)", c.Model.Path, j.model.Family, j.model.Layers),
		fmt.Sprintf("adapter    rank %d, alpha %g, %d parameters", j.layout.Config.Rank, j.layout.Config.Alpha, j.layout.Parameters()),
		"train      " + j.train.describe(),
	}
	if len(j.heldOut.rows) > 0 {
		lines = append(lines, "held out   "+j.heldOut.describe())
	}
	if !j.isRL() {
		return strings.Join(append(lines, fmt.Sprintf("SFT        %d steps of %d rows", j.plan.Steps(), c.Data.BatchSize)), "\n")
	}
	length := fmt.Sprintf("up to %d new tokens", j.maxTokens())
	if c.Rollout.MaxTokens == 0 {
		length = "as long as the context allows (rollout.max_tokens is not set)"
	}
	lines = append(lines, fmt.Sprintf("GRPO       %d steps of %d prompts x %d completions, %s",
		j.plan.Steps(), c.Data.BatchSize, c.Data.GroupSize, length))
	return strings.Join(lines, "\n")
}

func (j *Job) schedule() schedule.Config {
	t := j.Config.Trainer
	return schedule.Config{
		BatchSize: j.Config.Data.BatchSize,
		Epochs:    t.NumEpochs,
		MaxSteps:  t.MaxSteps,
		Shuffle:   j.Config.Data.Shuffle,
		Seed:      t.Seed,
		Optimizer: engine.AdamW{
			LearningRate: t.LearningRate,
			Beta1:        t.Beta1,
			Beta2:        t.Beta2,
			Eps:          t.Eps,
			WeightDecay:  t.WeightDecay,
			GradClip:     t.GradClip,
		},
		WarmupSteps: t.WarmupSteps,
		Decay:       t.Schedule,
	}
}

func (j *Job) rollout() grpo.Rollout {
	r := j.Config.Rollout
	return grpo.Rollout{
		GroupSize:       j.Config.Data.GroupSize,
		MaxTokens:       j.maxTokens(),
		Temperature:     r.Temperature,
		TopP:            r.TopP,
		TopK:            r.TopK,
		Template:        chat.Options{Thinking: r.Thinking},
		IncludeThinking: r.IncludeThinking,
	}
}

func (j *Job) objective() grpo.Objective {
	a := j.Config.Algorithm
	return grpo.Objective{
		Loss:          a.LossFn,
		ClipLow:       a.ClipLow,
		ClipHigh:      a.ClipHigh,
		CispoCap:      a.CispoCap,
		ScaleRewards:  a.ScaleRewards,
		Aggregation:   a.Aggregation,
		KLPenalty:     a.KLPenalty,
		MaskTruncated: a.MaskTruncated,
	}
}

// startingPolicy returns the model as it is before any training: the base, with model.adapter if set.
func (j *Job) startingPolicy(ctx context.Context, e *engine.Engine) (grpo.Policy, error) {
	if j.loaded == nil {
		return grpo.NewPolicy(e, nil), nil
	}
	snapshot, err := e.NewSnapshot(ctx, j.loaded)
	if err != nil {
		return nil, err
	}
	return grpo.NewPolicy(e, snapshot), nil
}
