package run

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"

	"lockstep/grpo"
	"lockstep/internal/console"
)

const (
	alarmingShare  = 0.25 // of a batch's episodes, for cut-off completions and for failed rewards
	firstReminder  = 25   // steps before a warning is given again; the wait doubles each time
	maxErrorsShown = 3
)

// warnings says what would otherwise spoil a run unnoticed. It changes nothing that is trained.
type warnings struct {
	job  *Job
	step int // the last that was observed

	truncated, mostTruncated, timeouts, toolErrors, manyFailures, equal reminder

	gap           bool     // was warned of
	failedNames   []string // of the rewards that were warned of
	failedRewards int

	equalSteps, unscoredSteps int  // in a row
	scored, compared          bool // whether any step had a scored episode, and any an advantage
	lastError                 string
}

// A reminder spaces out one warning, so that a long log is neither flooded nor silent.
type reminder struct{ next, wait int }

// due reports whether to give the warning at a step at which its condition holds.
func (r *reminder) due(step int) bool {
	if step < r.next {
		return false
	}
	r.wait = max(firstReminder, 2*r.wait)
	r.next = step + r.wait
	return true
}

// observeStep looks at a step of training.
func (w *warnings) observeStep(s grpo.Step) {
	w.step = s.Number
	w.observe(fmt.Sprint("step ", s.Number), s.Groups)
	w.observeSignal(s.Groups)
	if s.LogprobGap > 0 && !w.gap {
		w.gap = true
		w.job.console.Printf("WARNING: step %d: THE SAMPLER'S AND THE TRAINER'S LOGPROBS DIFFER, by up to %g. "+
			"They must be equal, so the device or Lockstep is faulty: run `lockstep doctor`. "+
			"From now on the trainer computes its own forward pass, and every step is checked.", s.Number, s.LogprobGap)
	}
}

// observe looks at a batch of groups, of training or of an evaluation; where names it for the reader.
func (w *warnings) observe(where string, groups []grpo.Group) {
	summary := grpo.Summarize(groups)
	w.observeTruncation(where, summary)
	w.observeTools(where, summary, groups)
	if w.job.hasEnvironment() {
		w.observeEnvironment(where, groups)
	} else {
		w.observeFailures(where, summary, groups)
	}
}

func (w *warnings) observeTruncation(where string, summary grpo.Summary) {
	cut := summary.Truncated - summary.TimedOut
	share := float64(cut) / float64(summary.Episodes)
	// Going from some to most is news, whenever the last warning was.
	some, most := share >= alarmingShare && w.truncated.due(w.step), share > 0.5 && w.mostTruncated.due(w.step)
	if !some && !most {
		return
	}
	masked := ""
	if w.job.Config.Algorithm.MaskTruncated && w.job.trains() {
		masked = ", and algorithm.mask_truncated keeps training from using such ones"
	}
	w.job.console.Printf("warning: %s: %.0f%% of the completions (%d of %d) were truncated at the length limit%s; %s",
		where, 100*share, cut, summary.Episodes, masked, w.job.truncationAdvice())
}

func (j *Job) truncationAdvice() string {
	window, source := j.window()
	switch {
	case j.hasEnvironment():
		return fmt.Sprintf("a turn may have %d tokens (%s) and a trajectory %d (%s), outputs included, "+
			"which rollout.max_tool_response cuts", j.maxTokens(), j.key("rollout.max_tokens"), window, source)
	case j.multiTurn():
		return fmt.Sprintf("a turn may have %d tokens (rollout.max_tokens) and an episode %d (%s), tools' results "+
			"included, which rollout.max_tool_response cuts", j.maxTokens(), window, source)
	case j.context() < window:
		return "raise rollout.max_tokens if answers need more room"
	case source == j.key(windowSetting):
		return "raise " + source + " and rollout.max_tokens if answers need more room"
	}
	return "they can fill " + source + ", so use shorter prompts, or lower rollout.max_tokens to spend less on them"
}

// observeTools leaves a few failed calls to the metrics, since a model that is learning makes some.
func (w *warnings) observeTools(where string, summary grpo.Summary, groups []grpo.Group) {
	if summary.TimedOut > 0 && w.timeouts.due(w.step) {
		setting := "rollout.rollout_timeout"
		if w.job.hasEnvironment() {
			setting = w.job.timeoutSettings()
		}
		w.job.console.Printf("warning: %s: %d of %d episodes timed out; waiting for the device counts, so raise "+
			"%s if they need longer", where, summary.TimedOut, summary.Episodes, setting)
	}
	if 2*summary.ToolErrors > summary.ToolCalls && w.toolErrors.due(w.step) {
		w.job.console.Printf("warning: %s: %d of %d %s failed, and the model read why:", where, summary.ToolErrors, summary.ToolCalls, w.job.callsNoun())
		w.list(distinctErrors(groups, func(e grpo.Episode) []error { return e.ToolErrors }))
	}
}

// observeFailures reports each reward's first failure, and batches in which many failed.
func (w *warnings) observeFailures(where string, summary grpo.Summary, groups []grpo.Group) {
	w.failedRewards += summary.FailedRewards
	texts := w.newFailures(groups)
	many := float64(summary.FailedRewards) >= alarmingShare*float64(summary.Episodes) && w.manyFailures.due(w.step)
	if many && len(texts) == 0 {
		texts = distinctErrors(groups, func(e grpo.Episode) []error { return e.Errors })
	}
	if len(texts) == 0 {
		return
	}
	w.job.console.Printf("warning: %s: %d rewards failed in %d episodes, and each counts as missing, not as 0; %s:",
		where, summary.FailedRewards, summary.Episodes, failureAdvice(texts[0]))
	w.list(texts)
}

// callsNoun names what grpo counts as tool calls.
func (j *Job) callsNoun() string {
	if j.env != nil && j.env.options.Actions == codeActions {
		return "cells"
	}
	return "tool calls"
}

func (j *Job) timeoutSettings() string {
	return j.key("env.step_timeout") + " or " + j.key("rollout.rollout_timeout")
}

// observeEnvironment reports the trajectories that an error ended.
func (w *warnings) observeEnvironment(where string, groups []grpo.Group) {
	all := trajectories(groups...)
	total := len(all)
	// Limits on length and time have warnings of their own.
	failed := slices.DeleteFunc(all, func(e grpo.Episode) bool { return len(e.Errors) == 0 || e.Truncated })
	if len(failed) > 0 && w.manyFailures.due(w.step) {
		w.job.console.Printf("warning: %s: an error ended %d of %d trajectories; check the environment and its tasks with `lockstep test`:", where, len(failed), total)
		w.list(distinctErrors([]grpo.Group{{Episodes: failed}}, func(e grpo.Episode) []error { return e.Errors }))
	}
}

func failureAdvice(text string) string {
	switch {
	case strings.Contains(text, ": timed out after "):
		return "raise rollout.reward_timeout, or the timeout= of its @reward, if it needs longer"
	case strings.Contains(text, " is unscored: "):
		return "check what the episode ran on: rollout.mcp_url, sandbox.memory or sandbox.max_open"
	}
	return "correct the reward or the row's \"rewards\" and \"metadata\", return 0 for a bad answer, and try it with `lockstep test`"
}

// newFailures returns the errors of the episodes in which a reward failed for the first time.
func (w *warnings) newFailures(groups []grpo.Group) []string {
	var texts []string
	for _, group := range groups {
		for _, episode := range group.Episodes {
			known := len(w.failedNames)
			for _, name := range slices.Sorted(maps.Keys(episode.Rewards)) {
				if math.IsNaN(episode.Rewards[name]) && !slices.Contains(w.failedNames, name) {
					w.failedNames = append(w.failedNames, name)
				}
			}
			if len(w.failedNames) > known {
				texts = append(texts, errorTexts(episode.Errors)...)
			}
		}
	}
	return texts
}

func distinctErrors(groups []grpo.Group, of func(grpo.Episode) []error) []string {
	var texts []string
	for _, group := range groups {
		for _, episode := range group.Episodes {
			texts = append(texts, errorTexts(of(episode))...)
		}
	}
	slices.Sort(texts)
	return slices.Compact(texts)
}

func (w *warnings) list(texts []string) {
	for _, text := range texts[:min(len(texts), maxErrorsShown)] {
		w.job.console.Printf("  %.1000s", text)
	}
}

// summarize ends a run's warnings.
func (w *warnings) summarize() {
	if w.failedRewards > 0 {
		w.job.console.Printf("%d rewards failed in all; each episode's \"errors\" in the run folder say why", w.failedRewards)
	}
	if w.equalSteps > 0 && !w.compared {
		w.job.console.Printf("warning: in the last %s no episode had an advantage, so the rewards taught nothing; %s",
			console.Count(w.equalSteps, "step"), w.job.equalAdvice())
	}
}
