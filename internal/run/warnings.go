package run

import (
	"fmt"
	"maps"
	"math"
	"slices"

	"lockstep/grpo"
)

const (
	// truncationAlarm is the share of cut-off completions, in one batch, that earns a warning.
	truncationAlarm = 0.25
	maxErrorsShown  = 3
)

// warnings says once what would otherwise spoil a run unnoticed.
type warnings struct {
	job                  *Job
	truncation           bool // was warned of
	gap                  bool // likewise
	timeouts, toolErrors bool
	failedNames          []string // of the rewards that were warned of
	failedRewards        int
}

// observe looks at a batch of groups; where names it for the reader.
func (w *warnings) observe(where string, groups []grpo.Group) {
	summary := grpo.Summarize(groups)
	w.failedRewards += summary.FailedRewards
	share := float64(summary.Truncated-summary.TimedOut) / float64(summary.Episodes)
	if share >= truncationAlarm && !w.truncation {
		w.truncation = true
		w.job.console.Printf("warning: %s: %.0f%% of the completions (%d of %d) were truncated at the length limit; %s",
			where, 100*share, summary.Truncated-summary.TimedOut, summary.Episodes, w.job.truncationAdvice())
	}
	w.observeTools(where, summary, groups)
	if errs := w.newFailures(groups); len(errs) > 0 {
		w.job.console.Printf("warning: %s: %d rewards failed, and each counts as missing, not as 0:", where, summary.FailedRewards)
		for _, text := range errs[:min(len(errs), maxErrorsShown)] {
			w.job.console.Printf("  %s", text)
		}
	}
}

// observeTools leaves a few failed calls to the metrics, since a model that is learning makes some.
func (w *warnings) observeTools(where string, summary grpo.Summary, groups []grpo.Group) {
	if summary.TimedOut > 0 && !w.timeouts {
		w.timeouts = true
		w.job.console.Printf("warning: %s: %d of %d episodes timed out; waiting for the device counts, so raise "+
			"rollout.rollout_timeout if they need longer", where, summary.TimedOut, summary.Episodes)
	}
	if 2*summary.ToolErrors <= summary.ToolCalls || w.toolErrors {
		return
	}
	w.toolErrors = true
	w.job.console.Printf("warning: %s: %d of %d tool calls failed, and the model read why:", where, summary.ToolErrors, summary.ToolCalls)
	var texts []string
	for _, group := range groups {
		for _, episode := range group.Episodes {
			texts = append(texts, errorTexts(episode.ToolErrors)...)
		}
	}
	slices.Sort(texts)
	texts = slices.Compact(texts)
	for _, text := range texts[:min(len(texts), maxErrorsShown)] {
		w.job.console.Printf("  %.300s", text)
	}
}

func (w *warnings) observeGap(s grpo.Step) {
	if s.LogprobGap > 0 && !w.gap {
		w.gap = true
		w.job.console.Printf("WARNING: step %d: THE SAMPLER'S AND THE TRAINER'S LOGPROBS DIFFER, by up to %g. "+
			"They must be equal, so the device or Lockstep is faulty: run `lockstep doctor`. "+
			"From now on the trainer computes its own forward pass, and every step is checked.", s.Number, s.LogprobGap)
	}
}

func (j *Job) truncationAdvice() string {
	window, source := j.window()
	switch {
	case j.multiTurn():
		return fmt.Sprintf("a turn may have %d tokens (rollout.max_tokens) and an episode %d (%s), tools' results "+
			"included, which rollout.max_tool_response cuts", j.maxTokens(), window, source)
	case j.context() < window:
		return "raise rollout.max_tokens if answers need more room"
	case source == windowSetting:
		return "raise " + source + " and rollout.max_tokens if answers need more room"
	}
	return "they can fill " + source + ", so use shorter prompts, or lower rollout.max_tokens to spend less on them"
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

func (w *warnings) summarize() {
	if w.failedRewards > 0 {
		w.job.console.Printf("%d rewards failed in all; each episode's \"errors\" in the run folder say why", w.failedRewards)
	}
}
