package run

import (
	"cmp"

	"lockstep/engine"
	"lockstep/grpo"
	"lockstep/internal/project"
	"lockstep/internal/schedule"
	"lockstep/model/chat"
)

const windowSetting = "rollout.max_context_window"

// window returns the most tokens that a sequence may have, and what sets that limit.
func (j *Job) window() (tokens int, source string) {
	tokens, source = j.model.MaxPositions, "the model's context"
	if j.teacher != nil && j.teacher.config.MaxPositions < tokens {
		tokens, source = j.teacher.config.MaxPositions, "the teacher's context"
	}
	// Without the model's config.json, only the setting is known.
	if limit := j.Config.Rollout.MaxContextWindow; tokens == 0 || limit < tokens && (j.samples() || j.Config.DatasetType != project.SFT) {
		return limit, j.key(windowSetting)
	}
	return tokens, source
}

func (j *Job) multiTurn() bool {
	return j.samples() && (j.Config.Rollout.MaxTurns > 1 || j.hasEnvironment())
}

// longestRow returns the tokens of the longest prompt or example.
func (j *Job) longestRow() int {
	longest := max(j.train.longest, j.heldOut.longest)
	for _, d := range j.periodic {
		longest = max(longest, d.longest)
	}
	return longest
}

// context returns the longest sequence of the job.
func (j *Job) context() int {
	longest := j.longestRow()
	window, _ := j.window()
	switch {
	case !j.samples():
		return longest
	case j.multiTurn():
		return window // nothing else bounds what tools return
	}
	return min(longest+j.maxTokens(), window)
}

// maxTokens returns the length limit of a turn, which the context may lower.
func (j *Job) maxTokens() int {
	window, _ := j.window()
	return min(cmp.Or(j.Config.Rollout.MaxTokens, window), window)
}

func (j *Job) schedule() schedule.Config {
	t := j.Config.Trainer
	return schedule.Config{
		BatchSize: j.Config.Data.BatchSize,
		Epochs:    t.NumEpochs,
		MaxSteps:  t.MaxSteps,
		Shuffle:   j.Config.Data.Shuffle,
		DropLast:  j.Config.Data.DropLast,
		SameOrder: j.Config.Data.SameOrder,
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

// staleness returns how many steps sampling can run ahead, which is never past the run's end.
func (j *Job) staleness() int {
	if !j.trains() || !j.samples() {
		return 0
	}
	if j.plan == nil {
		return j.Config.Trainer.MaxStaleness
	}
	return min(j.Config.Trainer.MaxStaleness, j.plan.Steps()-1)
}

// openGroups returns the most groups that training has in play at once on one rank.
func (j *Job) openGroups() int {
	groups := j.team.Most(j.Config.Data.BatchSize) * (j.staleness() + 1)
	return min(cmp.Or(j.Config.Rollout.MaxOpenGroups, groups), groups)
}

func (j *Job) rollout() grpo.Rollout {
	r := j.Config.Rollout
	rollout := grpo.Rollout{
		GroupSize:       j.Config.Data.GroupSize,
		MaxTokens:       j.maxTokens(),
		Temperature:     r.Temperature,
		TopP:            r.TopP,
		TopK:            r.TopK,
		Template:        j.template(),
		IncludeThinking: r.IncludeThinking,
		MaxTurns:        r.MaxTurns,
		UseAllTurns:     r.Termination == "max_turns",
		MaxToolTokens:   r.MaxToolTokens,
		Timeout:         r.Timeout,
		Team:            j.team,
	}
	// A limit that suits a step must not run out in the queue of a long evaluation.
	if r.Timeout > 0 || r.MaxOpenGroups > 0 || j.hasEnvironment() {
		rollout.MaxOpen = cmp.Or(r.MaxOpenGroups, j.openGroups()) * j.Config.Data.GroupSize
	}
	if j.hasEnvironment() {
		rollout.Timeout = 0 // the agent keeps it
	}
	if j.teacher != nil {
		rollout.Teacher = j.teacher.policy
	}
	return rollout
}

func (j *Job) template() chat.Options {
	return chat.Options{Thinking: j.Config.Rollout.Thinking, Effort: j.Config.Rollout.Effort}
}

func (j *Job) objective() grpo.Objective {
	a := j.Config.Algorithm
	return grpo.Objective{
		Estimator:     a.Estimator,
		Lambda:        a.Lambda,
		Loss:          a.LossFn,
		ClipLow:       a.ClipLow,
		ClipHigh:      a.ClipHigh,
		CispoCap:      a.CispoCap,
		CispoFloor:    a.CispoFloor,
		DROBeta:       a.DROBeta,
		ScaleRewards:  a.ScaleRewards,
		Aggregation:   a.Aggregation,
		KLPenalty:     a.KLPenalty,
		MaskTruncated: a.MaskTruncated,
	}
}
