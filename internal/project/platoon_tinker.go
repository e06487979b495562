package project

import (
	"cmp"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
)

// boundedStaleness stands for Platoon's unbounded staleness. Each step of it keeps a batch in memory.
const boundedStaleness = 3

// tinkerDialect is the YAML of Platoon's Tinker back end.
func tinkerDialect() *dialect {
	return &dialect{
		renames: slices.Concat([]rename{
			{"train.model_name", "model.path", ""},
			{"train.context_window_length", "rollout.max_context_window", ""},
			{"train.batch_size", "data.batch_size", "32"},
			{"train.num_epochs", "trainer.num_epochs", ""},
			{"train.max_training_steps", "trainer.max_steps", ""},
			{"train.num_minibatches", "trainer.minibatches", ""},
			{"train.max_staleness", "trainer.max_staleness", ""},
			{"train.lora_rank", "model.qlora_rank", ""},
			{"train.loss_fn", "algorithm.loss_fn", "cispo"},
			{"train.optimizer.learning_rate", "trainer.learning_rate", "3e-5"},
			{"train.optimizer.beta1", "trainer.beta1", ""},
			{"train.optimizer.beta2", "trainer.beta2", ""},
			{"train.optimizer.eps", "trainer.eps", ""},
			{"train.optimizer.weight_decay", "trainer.weight_decay", ""},
			{"train.optimizer.grad_clip_norm", "trainer.grad_clip", "0"},
			{"train.num_concurrent_rollout_workflow_workers", "rollout.max_open_groups", ""},
			{"tinker_base_url", "engine.url", ""},
			{"watchdog.timeout_seconds", "watchdog.timeout", "600"},
			{"", "algorithm.aggregation", "sum"},
			{"", "trainer.seed", "42"},
		}, workflowRenames("train.workflow_config", "8"), platoonDefaults(),
			wandbRenames("stats.wandb", "mode project entity name group tags notes api_key base_url resume_run_id")),
		read: slices.Concat(
			[]string{"log_path", "watchdog.enabled", "train.renderer_name"},
			under("train.loss_fn_config", "clip_low_threshold clip_high_threshold beta"),
			under("eval", "strategy every num_concurrent_rollout_workflow_workers workflow_config.group_size"),
			under("eval.workflow_config.rollout_config", "max_steps step_timeout timeout"),
			under("checkpoint", "strategy every load_checkpoint_path"),
			under("stats", "experiment_name trial_name wandb.enabled"),
			textcraftKeys(),
		),
		unused: []unusedKeys{
			{notNeeded, slices.Concat(workflowUnused("train.workflow_config"), workflowUnused("eval.workflow_config"))},
			{"the engine splits each minibatch to fit its memory, with the same gradient; no effect", []string{"train.num_microbatches"}},
		},
		prepare: (*settings).prepareTinker,
		finish:  (*settings).finishTinker,
	}
}

func (s *settings) prepareTinker() {
	s.tinkerLoss()
	s.tinkerWandB()
	s.textcraftOptions()
	s.integer("train.num_microbatches", new(int), 1)
	if renderer, ok := s.scalar("train.renderer_name"); ok {
		if strings.HasSuffix(renderer, "_disable_thinking") {
			s.adopt(rename{"", "rollout.reasoning_mode", "disabled"})
		}
		s.notice("train.renderer_name", "gives way to the model's own chat template")
	}
	if !s.filled("trainer.max_staleness") {
		s.adopt(rename{"", "trainer.max_staleness", strconv.Itoa(boundedStaleness)})
		s.notice("trainer.max_staleness", "is not set, which Platoon takes for no bound: here it is %d", boundedStaleness)
	}
}

// tinkerLoss reads train.loss_fn_config, whose thresholds bound the ratio itself.
func (s *settings) tinkerLoss() {
	const section = "train.loss_fn_config"
	const lowKey, highKey, betaKey = section + ".clip_low_threshold", section + ".clip_high_threshold", section + ".beta"
	// Platoon's default is the whole section. A section that lacks a key gets Tinker's default for it.
	given := s.hasInside(section) || s.node(section) != nil
	switch s.lossName() {
	case "cispo":
		s.adopt(rename{lowKey, "algorithm.cispo_floor", ""})
		s.adopt(rename{highKey, "algorithm.cispo_cap", map[bool]string{true: "4", false: "5"}[given]})
		s.idle = append(s.idle, betaKey)
	case "ppo":
		low, high := 0.8, 1.2
		if !given {
			low, high = 0, 5
		}
		s.number(lowKey, &low, belowOne())
		s.number(highKey, &high, above(1))
		s.derive(lowKey, "algorithm.clip_low", 1-low)
		s.derive(highKey, "algorithm.clip_high", high-1)
		if !given && s.names["algorithm.clip_high"] != "" {
			s.notice("algorithm.loss_fn", "is ppo without %s, so the ratio is clipped to 0 and 5, as in Platoon; 0.8 and 1.2 are usual", section)
		}
		s.idle = append(s.idle, betaKey)
	case "dro":
		s.adopt(rename{betaKey, "algorithm.dro_beta", ""})
		s.idle = append(s.idle, lowKey, highKey)
	default:
		s.idle = append(s.idle, lowKey, highKey, betaKey)
	}
}

func (s *settings) finishTinker(c *Config, dir string) {
	experiment, trial, root := "platoon_tinker", "run", ""
	s.text("stats.experiment_name", &experiment)
	s.text("stats.trial_name", &trial)
	s.require("log_path", "./logs")
	s.text("log_path", &root)
	experiment, trial = s.runNames(c, experiment, trial)
	c.Platoon = &Platoon{Folder: filepath.Join(inProject(dir, root), experiment, trial)}
	if path, ok := s.scalar("checkpoint.load_checkpoint_path"); ok {
		c.Platoon.StartFrom = modelPath(dir, path)
		if c.Model.Adapter != "" {
			s.notice("checkpoint.load_checkpoint_path", "gives way to model.adapter, or --adapter")
		}
	}
	c.Rollout.MaxOpenGroups = cmp.Or(c.Rollout.MaxOpenGroups, c.Data.BatchSize)
	s.setSaveStep(c, s.cadence("checkpoint"), "checkpoint.strategy", "checkpoint.every")
	s.tinkerEval(c)
	enabled := true
	if s.flag("watchdog.enabled", &enabled); !enabled {
		c.Watchdog = Watchdog{}
	}
	if c.Engine.URL != "" {
		s.notice("engine.url", "sends this run, with its prompts and replies, to %s; to compute on this machine, add %s=null",
			c.Engine.URL, s.name("engine.url"))
	}
}

// cadence reads a section's strategy and every, as [Due] takes them.
func (s *settings) cadence(section string) int {
	strategy, every := "epoch", 1
	s.choice(section+".strategy", &strategy, "epoch", "step", "none")
	s.integer(section+".every", &every, 0)
	return every * map[string]int{"epoch": EachEpoch, "step": 1, "none": 0}[strategy]
}

func (s *settings) tinkerEval(c *Config) {
	const workflow = "eval.workflow_config"
	e, groupSize := Eval{Step: s.cadence("eval"), MaxOpenGroups: 256}, 1
	if s.hasInside(workflow) { // Platoon then builds it with the defaults of training
		groupSize = 8
	}
	if s.integer(workflow+".group_size", &groupSize, 1); groupSize > maxGroupSize {
		s.fail(workflow+".group_size", "must be at most %d", maxGroupSize)
	}
	s.integer("eval.num_concurrent_rollout_workflow_workers", &e.MaxOpenGroups, 1)
	s.integer(workflow+".rollout_config.max_steps", &e.MaxSteps, 1)
	s.seconds(workflow+".rollout_config.step_timeout", &e.StepTimeout)
	s.seconds(workflow+".rollout_config.timeout", &e.Timeout)
	addEval(c, e, groupSize)
}
