package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"path/filepath"
	"runtime/debug"
	"time"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/console"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
	"lockstep/internal/runs"
	"lockstep/internal/sft"
	"lockstep/lora"
)

// training is a run in progress.
type training struct {
	*Job
	run      *runs.Run
	manifest runs.Manifest
	trainer  *engine.Trainer
	learner  grpo.Learner
	start    grpo.Policy // the model before training
	progress *console.Progress
	warnings warnings
}

// Train runs the job into r's folder. With held-out rows, it writes their scores before and after to out.
// If ctx is cancelled, it saves the adapter and returns an error that says so.
func (j *Job) Train(ctx context.Context, e *engine.Engine, r *runs.Run, out io.Writer) (err error) {
	t := &training{Job: j, run: r, warnings: warnings{job: j}}
	if t.manifest, err = j.newManifest(e); err != nil {
		return err
	}
	if t.start, err = j.startingPolicy(ctx, e); err != nil {
		return err
	}
	defer t.start.Release()
	if t.trainer, err = j.newTrainer(ctx, e); err != nil {
		return err
	}
	defer t.trainer.Close()
	t.learner = grpo.NewLearner(e, t.trainer)

	// The folder stays empty, and so free for another try, until the first step is about to start.
	var result comparison
	if result.Before, err = t.scoreHeldOut(ctx, t.start); err != nil {
		return err
	}
	if err := r.Claim(&t.manifest); err != nil {
		return err
	}
	if err := t.finish(ctx, t.loop(ctx)); err != nil {
		return err
	}
	return t.compare(ctx, result, out)
}

func (j *Job) newManifest(e *engine.Engine) (runs.Manifest, error) {
	name, nameErr := runs.PortableName(j.Config.Model.Path)
	dir, dirErr := filepath.Abs(j.modelDir)
	return runs.Manifest{
		Model:    name,
		ModelDir: dir,
		Device:   e.Memory().Device.Kind,
		Status:   runs.Running,
		Steps:    j.plan.Steps(),
		Config:   j.Config,
	}, errors.Join(nameErr, dirErr)
}

func (j *Job) newTrainer(ctx context.Context, e *engine.Engine) (*engine.Trainer, error) {
	if j.loaded != nil {
		return e.NewTrainer(ctx, j.loaded)
	}
	weights, err := lora.New(e.Sites(), j.layout.Config)
	if err != nil {
		return nil, err
	}
	return e.NewTrainer(ctx, weights)
}

func (t *training) loop(ctx context.Context) error {
	debug.FreeOSMemory() // what loading left behind would otherwise stay resident beside the full workspace
	t.progress = t.console.Start("step", t.plan.Steps(), 0)
	defer t.progress.Close()
	if !t.Config.Samples() {
		return sft.Train(ctx, t.trainer, t.train.examples, t.plan, 0, func(s sft.Step) error { return t.recordSFT(ctx, s) })
	}
	config := grpo.Config{
		Schedule:        grpo.Schedule(t.schedule()),
		Rollout:         t.rollout(),
		Objective:       t.objective(),
		UpdatesPerBatch: t.Config.Trainer.UpdatesPerBatch,
		Reference:       t.start,
	}
	if t.Config.Engine.ReuseForward {
		config.CheckEvery = t.Config.Engine.CheckEvery
	}
	return grpo.Train(ctx, t.learner, t.format, t.problems(t.train), config, func(s grpo.Step) error { return t.recordRL(ctx, s) })
}

func (t *training) recordSFT(ctx context.Context, s sft.Step) error {
	t.progress.Update(s.Number, fmt.Sprintf("loss %.4f", s.Loss), speed(s.Rows, s.Duration))
	return t.record(ctx, sftMetrics(s), nil)
}

func (t *training) recordRL(ctx context.Context, s grpo.Step) error {
	t.warnings.observe(fmt.Sprint("step ", s.Number), s.Groups)
	t.warnings.observeGap(s)
	details := []string{fmt.Sprintf("reward %.3f", s.RewardMean), speed(s.TokensSampled, s.Duration)}
	if t.teacher != nil {
		details[0] = fmt.Sprintf("teacher_kl %.4f", s.TeacherKL)
	}
	if s.ToolCalls > 0 {
		details = append(details, fmt.Sprintf("tool calls %d (%d failed)", s.ToolCalls, s.ToolErrors))
	}
	if !t.progress.Terminal() {
		details = append(details, fmt.Sprintf("grad_norm %.3g", s.GradNorm))
		if !math.IsNaN(s.LogprobGap) {
			details = append(details, fmt.Sprintf("logprob_gap %g", s.LogprobGap))
		}
	}
	t.progress.Update(s.Number, details...)
	return t.record(ctx, t.rlMetrics(s), t.episodeRecords(s))
}

func speed(tokens int, elapsed time.Duration) string {
	return fmt.Sprintf("%.0f tok/s", float64(tokens)/elapsed.Seconds())
}

func (t *training) record(ctx context.Context, step metrics.Step, episodes []metrics.Episode) error {
	t.manifest.StepsDone = step.Step
	if err := metrics.Append(t.run.Folder, step, episodes); err != nil {
		return err
	}
	if project.Due(t.Config.Trainer.SaveStep, step.Step, t.plan.StepsPerEpoch()) {
		if err := t.save(ctx, filepath.Join(t.run.Folder, runs.CheckpointsDir, fmt.Sprint("step-", step.Step))); err != nil {
			return err
		}
	}
	return t.runDueEvals(ctx, step.Step)
}

func (t *training) save(ctx context.Context, dir string) error {
	weights, err := t.trainer.Weights(context.WithoutCancel(ctx))
	if err == nil {
		err = weights.Write(dir, t.manifest.Model)
	}
	if err != nil {
		return fmt.Errorf("saving the adapter in %s: %w", dir, err)
	}
	return nil
}

// finish saves the adapter and records how the loop ended, which was with cause.
func (t *training) finish(ctx context.Context, cause error) error {
	m := &t.manifest
	switch {
	case cause == nil:
		m.Status = runs.Finished
	case errors.Is(cause, context.Canceled):
		m.Status = runs.Interrupted
		cause = fmt.Errorf("interrupted after step %d of %d", m.StepsDone, m.Steps)
	default:
		m.Status = runs.Failed
	}
	t.warnings.summarize()
	adapter := filepath.Join(t.run.Folder, runs.AdapterDir)
	if err := t.save(ctx, adapter); err != nil {
		m.Status = runs.Failed
		cause = errors.Join(cause, err)
	} else {
		t.console.Printf("saved the adapter of step %d in %s", m.StepsDone, adapter)
	}
	return errors.Join(cause, t.run.Write(runs.ManifestFile, m))
}

// scoreHeldOut answers the held-out rows, for rl greedily, or takes their loss. It returns nil if there are none.
func (t *training) scoreHeldOut(ctx context.Context, policy grpo.Policy) (*Report, error) {
	if len(t.heldOut.rows) == 0 {
		return nil, nil
	}
	v := evaluation{job: t.Job, data: t.heldOut, warnings: &t.warnings}
	v.Passes = []Pass{{K: 1, Temperature: new(0.0)}}
	report, err := v.score(ctx, policy, "evaluating")
	if err != nil {
		return nil, err
	}
	t.console.Printf("held out: %s", report.headline())
	return report, nil
}

// compare scores the trained model, stores the result beside the earlier one and shows both.
func (t *training) compare(ctx context.Context, c comparison, out io.Writer) error {
	if c.Before == nil {
		return nil
	}
	policy, err := t.learner.Policy(ctx)
	if err != nil {
		return err
	}
	defer policy.Release()
	if c.After, err = t.scoreHeldOut(ctx, policy); err != nil {
		return err
	}
	c.Difference = differences(c.After, c.Before)
	if err := t.run.Write(runs.EvalFile, c); err != nil {
		return err
	}
	_, err = io.WriteString(out, c.String())
	return err
}
