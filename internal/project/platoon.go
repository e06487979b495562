package project

import (
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The reasons for which keys of Platoon's files have no effect.
const (
	notNeeded = "no effect here"
	notLogged = "the stats go to metrics.jsonl, evals.jsonl and W&B, which needs none of these; no effect"
)

// platoonDefaults are those of both of Platoon's back ends, where they differ from ours.
func platoonDefaults() []rename {
	return []rename{
		{"", "dataset_type", RL},
		{"", "data.drop_last", "true"},
		{"", "data.same_order", "true"},
		{"", "model.qlora_alpha", "32"},
		{"", "model.lora_targets", "all,lm_head"},
		{"", "algorithm.scale_rewards", "none"},
		{"", "algorithm.kl_penalty_coef", "0"},
		{"", "trainer.skip_empty", "true"},
	}
}

func workflowRenames(section, groupSize string) []rename {
	return []rename{
		{section + ".group_size", "data.group_size", groupSize},
		{section + ".rollout_config.max_steps", "env.max_steps", ""},
		{section + ".rollout_config.step_timeout", "env.step_timeout", ""},
		{section + ".rollout_config.timeout", "rollout.rollout_timeout", ""},
	}
}

// workflowUnused holds what Platoon's workflows overwrite, or use only to print.
func workflowUnused(section string) []string {
	return under(section+".rollout_config", "model_name model_endpoint model_api_key train return_dict output_dir verbose")
}

// textcraftKeys stand at the top of Platoon's files, and are options of that environment here.
func textcraftKeys() []string {
	return []string{"recursive", "train_difficulties", "eval_difficulties"}
}

func (s *settings) textcraftOptions() {
	if name := s.node("env.name"); name == nil || !strings.HasPrefix(name.Value, "textcraft") {
		s.idle = append(s.idle, textcraftKeys()...)
		return
	}
	for _, key := range textcraftKeys() {
		option := envOptions + "." + key
		if s.yields(key, option) {
			continue
		}
		node := nullNode()
		switch {
		case !s.filled(key):
		case key == "recursive":
			var on bool
			s.flag(key, &on)
			node = &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!bool", Value: strconv.FormatBool(on)}
		case s.node(key).Value != "[]":
			node = &yaml.Node{Kind: yaml.SequenceNode}
			for _, word := range s.words(key) {
				node.Content = append(node.Content, textNode(strings.ToLower(word)))
			}
		}
		s.names[option] = key
		s.set(option, entry{node: node, position: s.entries[key].position})
	}
	if !s.filled(envOptions + ".recursive") {
		s.notice("env.name", "is textcraft without sub-agents, as recursive is not set. In Platoon the script decides that: "+
			"add recursive=true for its recursive ones, or recursive=false")
	}
}

// lossName returns the loss that the settings choose, which is checked later.
func (s *settings) lossName() string {
	return strings.ToLower(strings.TrimSpace(s.entries["algorithm.loss_fn"].node.Value))
}

// runNames returns an experiment and a trial that are safe as folder names. project_name replaces the trial.
func (s *settings) runNames(c *Config, experiment, trial string) (string, string) {
	experiment, trial = runName(experiment, ""), runName(trial, "")
	if s.filled("project_name") {
		trial = c.Name
	} else {
		c.Name = experiment + "-" + trial
	}
	c.WandB.nameAfter(experiment, trial)
	return experiment, trial
}

// setSaveStep leaves trainer.save_step in force if that wins over the keys that gave every.
func (s *settings) setSaveStep(c *Config, every int, keys ...string) {
	if slices.ContainsFunc(keys, func(key string) bool { return !s.yields(key, "trainer.save_step") }) {
		c.Trainer.SaveStep = every
	}
}

// addEval adds Platoon's one evaluation, which samples as training does.
func addEval(c *Config, e Eval, groupSize int) {
	if e.Step != 0 {
		e.Name, e.Passes = freeName("eval", c.Evals), []Pass{{groupSize, c.Rollout.Temperature}}
		c.Evals = append(c.Evals, e)
	}
}
