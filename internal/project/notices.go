package project

import (
	"fmt"
	"slices"
	"strings"
)

func (p *Project) notice(format string, args ...any) {
	p.Notices = append(p.Notices, fmt.Sprintf(format, args...))
}

// explain names the settings that will not do what their author may expect.
func (p *Project) explain(s *settings) {
	c := p.Config
	p.Notices = append(s.notices, p.Notices...)
	p.explainHosted(s)
	p.explainEnv(s)
	if idle := s.filledKeys(func(key string) bool { return isIdle(key, c.DatasetType) }); len(idle) > 0 {
		reason := ""
		if c.DatasetType == Distill {
			reason = ", which learns from the teacher's logprobs alone, with weight 1"
		}
		p.notice("these keys do not affect %s training%s: %s", c.DatasetType, reason, strings.Join(idle, ", "))
	}
	if c.Samples() {
		p.explainAlgorithm(s)
	}
	if c.DatasetType == RL && len(s.unused) > 0 {
		p.notice("these temperatures have no effect, as their pass@k is off: %s", strings.Join(s.unused, ", "))
	}
	if c.DatasetType == Distill && !c.Teacher.Agentic && (p.ToolsFile != "" || len(c.Rollout.MCP) > 0) {
		p.notice("the project's tools are not offered: distill needs teacher.agentic: true for that")
	}
}

// filledKeys returns the valid keys that are set and that match, as they were written.
func (s *settings) filledKeys(match func(key string) bool) []string {
	return slices.DeleteFunc(slices.Clone(s.order), func(key string) bool {
		return !s.known[key] || !s.filled(key) || !match(key)
	})
}

func hostedKeys() []string {
	return []string{
		"project_id", "organization_id", "dataset_id", "dataset_name", "trainer.max_billing",
		"model._resolvedCheckpointPath", "model._baseModelName", "model._resolvedSamplerCheckpointPath",
		"model.resolved_checkpoint_path", "model.resolved_base_model", "model.resolved_sampler_checkpoint_path",
	}
}

func (p *Project) explainHosted(s *settings) {
	isID := func(key string) bool { return strings.HasSuffix(key, ".eval_id") }
	keys := s.filledKeys(func(key string) bool { return isID(key) || slices.Contains(hostedKeys(), key) })
	// An environment holds out tasks of its own.
	withoutFile := p.Config.Data.TrainFile != "" && slices.ContainsFunc(p.Config.Evals, func(e Eval) bool { return e.File == "" })
	rows := "the held-out rows"
	if data := p.Config.Data; data.EvalFile == "" && data.ValSplit == 0 {
		rows = "the training rows, as none are held out (see data.val_split)"
	}
	const start = "settings of the hosted service have no effect here: "
	if withoutFile && slices.ContainsFunc(keys, isID) {
		p.notice(start+"%s; a hosted eval cannot be fetched, so evals measure %s", strings.Join(keys, ", "), rows)
		return
	}
	if len(keys) > 0 {
		p.notice(start+"%s", strings.Join(keys, ", "))
	}
	if withoutFile && p.Config.Data.EvalFile == "" && p.Config.Data.ValSplit == 0 {
		p.notice("evaluations during training measure %s", rows)
	}
}

func (p *Project) explainEnv(s *settings) {
	if p.Config.Env.Name != "" {
		replaced := under("rollout", "max_turns termination_policy mcp_url tool_timeout reward_timeout include_thinking")
		if keys := s.filledKeys(func(key string) bool { return key == "data.rewards" || slices.Contains(replaced, key) }); len(keys) > 0 {
			p.notice("the environment gives the turns, tools and rewards, so these keys have no effect: %s", strings.Join(keys, ", "))
		}
		return
	}
	isLimit := func(key string) bool {
		return slices.Contains(under(sectionOf(key), "max_steps step_timeout"), key) && evalEntry.MatchString(sectionOf(key))
	}
	if keys := s.filledKeys(isLimit); len(keys) > 0 {
		p.notice("these keys have no effect without env.name: %s", strings.Join(keys, ", "))
	}
}

// isIdle reports whether a key cannot change the training of a dataset type.
func isIdle(key, datasetType string) bool {
	section, leaf, _ := strings.Cut(key, ".")
	switch {
	case datasetType == "" || leaf == "":
		return false
	case section == "teacher":
		return datasetType != Distill
	case datasetType == RL:
		return false
	case key == "data.rewards":
		return true
	case section == "evals":
		return strings.Contains(leaf, ".pass")
	case datasetType == Distill:
		return section == "algorithm" && slices.Contains([]string{"adv_estimator", "gae_lambda", "scale_rewards", "kl_penalty_coef"}, leaf)
	case section == "rollout" && datasetType == Midtrain:
		return leaf != "max_context_window"
	case section == "rollout": // these shape the text that sft learns from
		return !slices.Contains([]string{"reasoning_mode", "thinking_mode", "mcp_url"}, leaf)
	}
	return section == "algorithm" || section == "sandbox" || key == "data.group_size" ||
		slices.Contains(under("trainer", "updates_per_batch minibatches skip_empty max_staleness"), key)
}

func (p *Project) explainAlgorithm(s *settings) {
	c := p.Config
	for _, owned := range []struct{ key, owner, value, chosen string }{
		{"clip_low", "loss_fn", "ppo", c.Algorithm.LossFn},
		{"clip_high", "loss_fn", "ppo", c.Algorithm.LossFn},
		{"cispo_cap", "loss_fn", "cispo", c.Algorithm.LossFn},
		{"cispo_floor", "loss_fn", "cispo", c.Algorithm.LossFn},
		{"dro_beta", "loss_fn", "dro", c.Algorithm.LossFn},
		{"gae_lambda", "adv_estimator", "gae", c.Algorithm.Estimator},
	} {
		if key := "algorithm." + owned.key; s.filled(key) && owned.chosen != owned.value && !isIdle(key, c.DatasetType) {
			p.notice("%s applies only when algorithm.%s is %s", key, owned.owner, owned.value)
		}
	}
	switch reinforce := c.Algorithm.Estimator == "reinforce"; {
	case c.DatasetType != RL:
	case !reinforce && (c.Data.GroupSize == 1 || c.Rollout.Temperature == 0):
		p.notice("%s learns from differences within a group, and there will be none: "+
			"training needs %s above 1 and %s above 0", strings.ToUpper(c.Algorithm.Estimator), s.name("data.group_size"), s.name("rollout.temperature"))
	case reinforce && c.Data.GroupSize*c.Data.BatchSize == 1:
		p.notice("REINFORCE learns from differences within a batch, and there will be none: " +
			"training needs data.batch_size or data.group_size above 1")
	}
}
