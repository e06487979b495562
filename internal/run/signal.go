package run

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"lockstep/grpo"
	"lockstep/internal/metrics"
	"lockstep/internal/project"
)

// A few steps without a signal happen by chance, or while a server restarts.
const (
	equalStepsAlarm  = 10
	maxUnscoredSteps = 10
)

// errNothingScored ends a run that has no steps left, so that resuming it would not help.
var errNothingScored = errors.New("no episode could be scored, so nothing was learned")

// observeSignal counts the steps in a row from which the rewards could teach nothing.
func (w *warnings) observeSignal(groups []grpo.Group) {
	summary := grpo.Summarize(groups)
	if summary.Unscored == summary.Episodes {
		w.unscoredSteps++
		if texts := distinctErrors(groups, func(e grpo.Episode) []error { return e.Errors }); len(texts) > 0 {
			w.lastError = texts[0]
		}
		return
	}
	w.scored, w.unscoredSteps = true, 0
	if w.job.Config.DatasetType != project.RL || slices.ContainsFunc(groups, hasAdvantage) {
		w.compared, w.equalSteps = true, 0
		return
	}
	if w.equalSteps++; w.equalSteps >= equalStepsAlarm && w.equal.due(w.step) {
		w.job.console.Printf("warning: step %d: for %d steps the rewards within every group have been equal (their mean is now %.4g), "+
			"so they teach nothing; %s", w.step, w.equalSteps, summary.RewardMean, w.job.equalAdvice())
	}
}

func hasAdvantage(g grpo.Group) bool {
	return slices.ContainsFunc(trajectories(g), func(e grpo.Episode) bool { return e.Advantage != 0 })
}

func (j *Job) equalAdvice() string {
	switch c := j.Config; {
	case c.Data.GroupSize == 1 && c.Algorithm.Estimator != "reinforce":
		return "raise " + j.key("data.group_size") + " above 1"
	case c.Rollout.Temperature == 0:
		return "raise " + j.key("rollout.temperature") + " above 0"
	case c.Rollout.TopK == 1:
		return "raise rollout.top_k above 1"
	case j.hasEnvironment():
		return "if `lockstep test` shows rollouts that all fail or all succeed, choose easier or harder tasks in env.options, " +
			"change " + j.key("env.max_steps") + ", or start from an adapter that SFT has taught the actions"
	}
	return "raise data.group_size or rollout.temperature; if `lockstep test` shows answers that are all wrong or all right, " +
		"give partial credit, or use easier or harder rows"
}

// stalled returns an error once going on would only use up the rows. A resumed run counts afresh.
func (w *warnings) stalled() error {
	if w.unscoredSteps < maxUnscoredSteps {
		return nil
	}
	return fmt.Errorf("stopped after step %d, as no episode could be scored for %d steps; fix the cause: %s",
		w.step, w.unscoredSteps, w.lastError)
}

// verdict returns an error for a run that reached its end without one scored episode. The log in the run's
// folder speaks for the steps before a resume.
func (w *warnings) verdict(folder string) error {
	if w.scored || !w.job.Config.Samples() || !logShowsNoScores(filepath.Join(folder, metrics.StepsFile)) {
		return nil
	}
	if w.lastError == "" {
		return fmt.Errorf("%w: the \"errors\" in %s say why", errNothingScored, metrics.EpisodesFile)
	}
	return fmt.Errorf("%w: %s", errNothingScored, w.lastError)
}

// logShowsNoScores is false for a log that was removed, emptied or edited, which proves nothing.
func logShowsNoScores(path string) bool {
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	for lines, count := json.NewDecoder(file), 0; ; count++ {
		var step metrics.RL
		if err := lines.Decode(&step); err != nil || step.Unscored < step.Episodes {
			return errors.Is(err, io.EOF) && count > 0
		}
	}
}
