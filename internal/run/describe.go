package run

import (
	"fmt"
	"strings"

	"lockstep/internal/console"
	"lockstep/internal/project"
	"lockstep/kernels"
	"lockstep/model"
)

// Describe returns a few lines on the model, the data and the length of a training job, as far as they are known.
func (j *Job) Describe() string {
	var lines []string
	add := func(label, format string, args ...any) {
		lines = append(lines, fmt.Sprintf("%-10s ", label)+fmt.Sprintf(format, args...))
	}
	if j.layout != nil {
		add("model", "%s (%s)", j.Config.Model.Path, describeModel(j.model))
		add("adapter", "rank %d, alpha %g, %d parameters%s", j.layout.Config.Rank, j.layout.Config.Alpha, j.layout.Parameters(),
			unlessEmpty(", from ", j.Config.Model.Adapter))
	}
	if j.teacher != nil {
		add("teacher", "%s (%s)%s", j.teacher.name, describeModel(j.teacher.config),
			unlessEmpty(", with ", j.Config.Teacher.Adapter))
	}
	if j.env != nil {
		add("env", "%s", j.describeEnvironment())
	}
	if j.train.rows.Len() > 0 {
		add("train", "%s", j.describeRows(j.train))
	}
	if j.heldOut.rows.Len() > 0 {
		add("held out", "%s", j.describeRows(j.heldOut))
	}
	if j.plan != nil {
		add(j.method(), "%s", j.describeSteps())
	}
	return strings.Join(lines, "\n")
}

func describeModel(c model.Config) string {
	text := fmt.Sprintf("%s, %d layers", c.Family, c.Layers)
	if c.Format != kernels.Plain {
		text += fmt.Sprint(" in ", c.Format)
	}
	if c.Mixture.Experts > 0 {
		text += fmt.Sprintf(", %d of %d experts in %v", c.Mixture.Active, c.Mixture.Experts, c.ExpertFormat)
	}
	return text
}

func unlessEmpty(prefix, text string) string {
	if text == "" {
		return ""
	}
	return prefix + text
}

func (j *Job) describeEnvironment() string {
	window, _ := j.window()
	o := j.env.options
	text := fmt.Sprintf("%s, with %s actions and a context of %d", j.Config.Env.Name, o.Actions, window)
	if o.MaxSteps > 0 {
		text += ", for up to " + console.Count(o.MaxSteps, "step")
	}
	if j.lacksTasks() {
		text += " (its tasks are not known before the run)"
	}
	return text
}

func (j *Job) describeRows(d dataset) string {
	if j.hasEnvironment() {
		return console.Count(d.rows.Len(), "task")
	}
	tokens := fmt.Sprintf("%d tokens", d.tokens)
	switch {
	case j.samples():
		tokens = fmt.Sprintf("%d prompt tokens", d.tokens)
	case j.Config.DatasetType == project.SFT && j.format != nil:
		tokens += fmt.Sprintf(" (%d of the assistant)", d.targets)
	}
	window, _ := j.window()
	text := fmt.Sprintf("%s, %s, longest %d of %d", console.Count(d.rows.Len(), "row"), tokens, d.longest, window)
	switch {
	case j.format == nil:
		return text + fmt.Sprintf(" (an estimate at %d bytes a token, for lack of a tokenizer)", bytesPerToken)
	case !j.harness.Exact():
		return text + " (an estimate, since not every tool's schema is known before the run)"
	}
	return text
}

func (j *Job) method() string {
	switch j.Config.DatasetType {
	case project.RL:
		return strings.ToUpper(j.Config.Algorithm.Estimator)
	case project.SFT:
		return "SFT"
	}
	return j.Config.DatasetType
}

func (j *Job) describeSteps() string {
	c := j.Config
	if !j.samples() {
		return fmt.Sprintf("%s of %s", console.Count(j.plan.Steps(), "step"), console.Count(c.Data.BatchSize, "row"))
	}
	length := fmt.Sprintf("up to %d new tokens", j.maxTokens())
	if c.Rollout.MaxTokens == 0 {
		length = "as long as the context allows (rollout.max_tokens is not set)"
	}
	problem, attempt := "prompt", "completion"
	if j.hasEnvironment() {
		problem, attempt, length = "task", "rollout", "each turn "+length
	} else if j.multiTurn() {
		length = fmt.Sprintf("up to %d turns, each %s", c.Rollout.MaxTurns, length)
	}
	if j.staleness() > 0 {
		length += fmt.Sprintf(", sampled up to %s ahead", console.Count(j.staleness(), "step"))
	}
	return fmt.Sprintf("%s of %s x %s, %s", console.Count(j.plan.Steps(), "step"),
		console.Count(c.Data.BatchSize, problem), console.Count(c.Data.GroupSize, attempt), length)
}
