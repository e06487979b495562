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

	"lockstep/grpo"
	"lockstep/internal/checkpoint"
	"lockstep/internal/console"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
	"lockstep/internal/runs"
	"lockstep/internal/sft"
	"lockstep/internal/team"
	"lockstep/internal/wandb"
)

// training is a run in progress.
type training struct {
	*Job
	run      *runs.Run
	manifest runs.Manifest
	hardware hardware
	trainer  trainer
	start    grpo.Policy // the model before training
	progress *console.Progress
	warnings warnings
	watchdog watchdog
	wandb    *wandb.Logger
	began    time.Time // when this process began to train
	sampled  int       // tokens, since then
	updates  int       // the optimizer steps of all that were logged

	from      checkpoint.Found[savedRun] // zero unless the run is resumed
	logs      metrics.Marks              // after the last step that was logged
	savedStep int                        // of the newest checkpoint
	savedAt   time.Time
	kept      []int // see savedRun
}

// TrainOptions says where a job trains.
type TrainOptions struct {
	Output  string           // the run folder; by default it lies under runs/ in the project
	Resume  bool             // go on with the run in that folder, if there is one
	Program string           // lockstep's version
	Exit    func(code int)   // ends the process, for the watchdog
	Alarms  *console.Console // for the watchdog of a rank whose console is not shown; optional
}

// Train runs the job into its folder. With held-out rows, it writes their scores before and after to out.
// If ctx is cancelled, it saves the last step and returns an error that says so.
func (j *Job) Train(ctx context.Context, d Device, out io.Writer) error {
	if !j.team.Leads() {
		return j.follow(ctx, d)
	}
	o := j.target
	for later := j.modelIndex + 1; later < len(j.Config.Models) && !o.Resume; later++ {
		if err := runs.CheckUnused(j.folder(o.Output, later)); err != nil {
			return err
		}
	}
	ctx, r, err := j.begin(ctx, runs.Options{Kind: runs.Training, Folder: j.folder(o.Output, j.modelIndex), Resume: o.Resume})
	if err != nil {
		return err
	}
	defer r.Close()
	t := &training{Job: j, run: r, warnings: warnings{job: j}}
	// One of Platoon's runs resumes unasked, so a try that failed before its first step must not bind the next.
	resumes := r.Earlier != nil && (j.Config.Platoon == nil || hasBegun(r.Folder))
	if resumes {
		if err := t.findCheckpoint(ctx, d); err != nil {
			return err
		}
	}
	t.keepWandBRun()
	if err := t.shareResumption(ctx); err != nil {
		return err
	}
	err = j.WithEngine(ctx, d, func(e Engine) error {
		j.console.Printf("%s", e)
		t.hardware = e.hardware()
		if t.manifest, err = t.newManifest(t.hardware); err != nil {
			return err
		}
		if err := j.compareRanks(ctx, t.hardware, func() (digests, error) { return t.manifest.Models, nil }); err != nil {
			return err
		}
		if resumes {
			if err := t.compareModels(); err != nil {
				return err
			}
		}
		complete, err := team.Announce(ctx, j.team, resumes && t.isComplete())
		if err != nil {
			return err
		}
		if complete {
			j.console.Printf("the run in %s has finished; raise %s to train it further", r.Folder, j.lengthKeys("or"))
			t.wandb = t.startWandB() // it may lack steps
			t.wandb.Advance(r.Earlier.StepsDone)
			return r.Sweep()
		}
		return t.trainOn(ctx, e, out)
	})
	t.wandb.Close(ctx, err != nil) // the device is free by now, and the watchdog off
	return err
}

func (t *training) trainOn(ctx context.Context, e Engine, out io.Writer) (err error) {
	if t.start, err = e.start(ctx); err != nil {
		return err
	}
	defer t.start.Release()
	if t.trainer, err = t.openTrainer(ctx, e); err != nil {
		return err
	}
	defer t.trainer.close()
	t.updates, t.began, t.watchdog = t.trainer.startedAt(), time.Now(), t.startWatchdog()
	defer t.watchdog.stop()
	t.team.WhileWaiting(t.watchdog.feed) // a rank at work has a watchdog of its own
	defer t.team.WhileWaiting(func() {})

	// A new folder stays empty, and so free for another try, until the first step is about to start.
	var before *Report
	if t.run.Earlier == nil {
		before, err = t.scoreHeldOut(ctx, t.start)
	} else if t.team.Leads() {
		err = t.rewind()
	}
	switch {
	case err != nil:
		return err
	case t.team.Leads():
		return t.lead(ctx, before, out)
	}
	if err := t.loop(ctx); err != nil {
		return err
	}
	return t.compare(ctx, before, out)
}

// openTrainer goes on from rank 0's checkpoint, if there is one.
func (t *training) openTrainer(ctx context.Context, e Engine) (trainer, error) {
	if t.from.Step == 0 {
		return e.trainer(ctx, "")
	}
	folder := checkpoint.Folder(t.checkpointsDir(), t.from.Step)
	if !t.team.Leads() {
		defer discard(folder)
	}
	if err := shareFolder(ctx, t.team, folder); err != nil {
		return nil, err
	}
	return e.trainer(ctx, folder)
}

// lead takes the steps, and keeps the run's folder before and after them.
func (t *training) lead(ctx context.Context, before *Report, out io.Writer) (err error) {
	t.logs, t.kept, t.savedStep, t.savedAt = t.from.State.Logs, t.from.State.Kept, t.from.Step, time.Now()
	if err := t.run.Claim(&t.manifest); err != nil {
		return err
	}
	t.wandb = t.startWandB()
	if err := t.copyInputAdapters(); err != nil {
		return t.end(err)
	}
	if err = t.team.Leave(t.loop(ctx)); err == nil {
		err = t.warnings.verdict(t.run.Folder)
	}
	t.warnings.summarize()
	// After a failure, a save that fails too has the same cause, and the last checkpoint stands.
	if saveErr := t.saveAll(ctx); saveErr != nil && (err == nil || errors.Is(err, context.Canceled)) {
		err = saveErr
	}
	if err == nil {
		err = t.compare(ctx, before, out)
	}
	return t.end(err)
}

func (t *training) newManifest(h hardware) (runs.Manifest, error) {
	name, nameErr := runs.PortableName(t.Config.Model.Path)
	dir, dirErr := filepath.Abs(t.modelDir)
	models, modelsErr := t.modelDigests()
	code, codeErr := t.codeDigests()
	return runs.Manifest{
		Model:      name,
		ModelDir:   dir,
		Device:     h.kind,
		DeviceName: h.name,
		Program:    t.target.Program,
		Started:    t.started,
		Status:     runs.Running,
		Steps:      t.plan.Steps(),
		StepsDone:  t.from.Step,
		Data:       t.dataDigest(),
		Models:     models,
		Code:       code,
		Packing:    runs.Packing(h.packing),
		Config:     t.Config,
	}, errors.Join(nameErr, dirErr, modelsErr, codeErr)
}

func (t *training) loop(ctx context.Context) error {
	debug.FreeOSMemory() // what loading left behind would otherwise stay resident beside the full workspace
	// A checkpoint is taken before the evaluations of its step.
	if t.from.Step > 0 {
		if err := t.runDueEvals(ctx, t.from.Step); err != nil {
			return err
		}
	}
	if err := t.takeSteps(ctx); err != nil {
		return err
	}
	if local, ok := t.trainer.(*localTrainer); ok && t.team != nil {
		return local.compareWeights(context.WithoutCancel(ctx))
	}
	return nil
}

func (t *training) takeSteps(ctx context.Context) error {
	t.progress = t.console.Start("step", t.plan.Steps(), 0).After(t.from.Step)
	defer t.progress.Close()
	if !t.Config.Samples() {
		return sft.Train(ctx, t.team, t.trainer, t.train.examples, t.plan, t.from.Step, func(s sft.Step) error { return t.recordSFT(ctx, s) })
	}
	config := grpo.Config{
		Schedule:        grpo.Schedule(t.schedule()),
		Rollout:         t.rollout(),
		Objective:       t.objective(),
		UpdatesPerBatch: t.Config.Trainer.UpdatesPerBatch,
		Minibatches:     min(t.Config.Trainer.Minibatches, t.Config.Data.BatchSize), // the batch may have been lowered
		SkipEmpty:       t.Config.Trainer.SkipEmpty,
		MaxStaleness:    t.staleness(),
		Reference:       t.start,
		StepsDone:       t.from.Step,
	}
	config.Heartbeat = t.watchdog.feed
	if t.Config.Engine.ReuseForward {
		config.CheckEvery = t.Config.Engine.CheckEvery
	}
	problems := t.problems(t.train, t.player(project.Eval{}, t.trainEvents))
	return grpo.Train(ctx, t.trainer, t.format, problems, config, func(s grpo.Step) error { return t.recordRL(ctx, s) })
}

func (t *training) recordSFT(ctx context.Context, s sft.Step) error {
	t.progress.Update(s.Number, fmt.Sprintf("loss %.4f", s.Loss), speed(s.Rows, s.Duration))
	return t.record(ctx, sftMetrics(s), nil, 1)
}

func (t *training) recordRL(ctx context.Context, s grpo.Step) error {
	if err := t.gatherEvents(context.WithoutCancel(ctx), t.trainEvents(s.Number)); err != nil {
		return err
	}
	t.warnings.observeStep(s)
	details := []string{fmt.Sprintf("reward %.3f", s.RewardMean), speed(s.TokensSampled, s.Duration)}
	if t.sampled += s.TokensSampled; t.staleness() > 0 { // a step's tokens were sampled during earlier ones too
		details[1] = speed(t.sampled, time.Since(t.began))
	}
	if t.teacher != nil {
		details[0] = fmt.Sprintf("teacher_kl %.4f", s.TeacherKL)
	}
	if success, named := s.RewardMeans["success"]; t.hasEnvironment() && named && len(s.RewardMeans) > 1 {
		details = append(details, fmt.Sprintf("success %.3f", success))
	}
	if t.hasEnvironment() {
		details = append(details, fmt.Sprintf("turns %.1f", float64(s.Turns)/float64(s.Episodes)))
	}
	if s.ToolCalls > 0 {
		details = append(details, fmt.Sprintf("%s %d (%d failed)", t.callsNoun(), s.ToolCalls, s.ToolErrors))
	}
	if s.Children > 0 {
		details = append(details, fmt.Sprintf("sub-agents %d", s.Children))
	}
	if !t.progress.Terminal() {
		details = append(details, fmt.Sprintf("grad_norm %.3g", s.GradNorm))
		if t.staleness() > 0 {
			details = append(details, fmt.Sprintf("staleness %.1f", s.Staleness.Mean))
		}
		if !math.IsNaN(s.LogprobGap) {
			details = append(details, fmt.Sprintf("logprob_gap %g", s.LogprobGap))
		}
	}
	t.progress.Update(s.Number, details...)
	line := t.rlMetrics(s)
	if t.hasEnvironment() {
		line.Stats = t.stepStats(s)
	}
	if err := t.record(ctx, line, t.episodeRecords(s), s.Updates); err != nil {
		return err
	}
	return t.warnings.stalled()
}

func speed(tokens int, elapsed time.Duration) string {
	return fmt.Sprintf("%.0f tok/s", float64(tokens)/elapsed.Seconds())
}

func (t *training) record(ctx context.Context, step metrics.Step, episodes []metrics.Episode, updates int) error {
	t.watchdog.feed()
	if !t.team.Leads() {
		return t.runDueEvals(ctx, step.Step)
	}
	step.Time, step.MemoryBytes = metrics.Number(time.Now().UnixMilli())/1000, t.hardware.memoryBytes()
	if err := metrics.Append(t.run.Folder, step, episodes); err != nil {
		return err
	}
	logs, err := metrics.Ends(t.run.Folder)
	if err != nil {
		return err
	}
	t.manifest.StepsDone, t.logs, t.updates = step.Step, logs, t.updates+updates
	if err := t.saveIfDue(ctx); err != nil {
		return err
	}
	return t.runDueEvals(ctx, step.Step)
}

// scoreHeldOut answers the held-out rows, for rl greedily, or takes their loss. It returns nil if there are none,
// and for Platoon's files, which say when to evaluate.
func (t *training) scoreHeldOut(ctx context.Context, policy grpo.Policy) (*Report, error) {
	if t.heldOut.rows.Len() == 0 || t.Config.Platoon != nil {
		return nil, nil
	}
	v := evaluation{job: t.Job, data: t.heldOut, warnings: &t.warnings, watchdog: t.watchdog}
	v.Passes = []Pass{{K: 1, Temperature: new(0.0)}}
	report, err := v.score(ctx, policy, "evaluating")
	if err != nil {
		return nil, err
	}
	t.console.Printf("held out: %s", report.headline())
	return report, nil
}

// compare scores the trained model, stores the result beside the starting one's and shows both. A resumed run
// has yet to score that.
func (t *training) compare(ctx context.Context, before *Report, out io.Writer) (err error) {
	c := comparison{Before: before}
	if t.run.Earlier != nil {
		c.Before, err = t.scoreHeldOut(ctx, t.start)
	}
	if c.Before == nil {
		return err
	}
	policy, err := t.trainer.Policy(ctx)
	if err != nil {
		return err
	}
	defer policy.Release()
	if c.After, err = t.scoreHeldOut(ctx, policy); err != nil || !t.team.Leads() {
		return err
	}
	c.Difference = differences(c.After, c.Before)
	if err := t.run.Write(runs.EvalFile, c); err != nil {
		return err
	}
	_, err = io.WriteString(out, c.String())
	return err
}
