package project

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"
	"unicode"

	"go.yaml.in/yaml/v3"
)

// maxGroupSize is the most samples that the engine draws for one prompt.
const maxGroupSize = 1 << 16

func sections() []string {
	return []string{"data", "model", "algorithm", "rollout", "trainer", "engine", "teacher"}
}

// config asks for every valid key.
func (s *settings) config(dir string) Config {
	c := defaultConfig()
	s.text("project_name", &c.Name)
	c.Name = runName(c.Name, dir)
	s.require("dataset_type", "rl or sft")
	s.supported("dataset_type", &c.DatasetType, []string{RL, SFT}, "distill", "midtrain")
	s.data(&c.Data, dir)
	s.model(&c.Model, dir)
	s.algorithm(&c.Algorithm)
	s.rollout(&c.Rollout)
	s.trainer(&c.Trainer)
	s.choice("engine.device", &c.Engine.Device, "auto", "cpu", "cuda")
	s.size("engine.memory", &c.Engine.Memory)
	s.integer("engine.threads", &c.Engine.Threads, 0)
	s.flag("engine.reuse_forward", &c.Engine.ReuseForward)
	s.integer("engine.check_every", &c.Engine.CheckEvery, 1)
	s.unbuilt()
	s.inert()
	s.reportUnknown()
	if c.DatasetType == RL && (c.Data.GroupSize == 1 || c.Rollout.Temperature == 0) {
		s.notices = append(s.notices, "GRPO learns from differences within a group, and there will be none: "+
			"training needs data.group_size above 1 and rollout.temperature above 0")
	}
	return c
}

func (s *settings) data(d *Data, dir string) {
	s.text("data.train_file", &d.TrainFile)
	s.text("data.eval_file", &d.EvalFile)
	d.TrainFile = inProject(dir, d.TrainFile)
	d.EvalFile = inProject(dir, d.EvalFile)
	s.number("data.val_split", &d.ValSplit, belowOne())
	if d.EvalFile != "" && d.ValSplit > 0 {
		s.fail("data.val_split", "and data.eval_file both choose the held-out rows: keep one")
	}
	s.require("data.batch_size", "8")
	s.integer("data.batch_size", &d.BatchSize, 1)
	s.integer("data.group_size", &d.GroupSize, 1)
	if d.GroupSize > maxGroupSize {
		s.fail("data.group_size", "must be at most %d", maxGroupSize)
	}
	s.flag("data.shuffle", &d.Shuffle)
}

func (s *settings) model(m *Model, dir string) {
	s.modelPath(&m.Path, dir)
	s.text("model.adapter", &m.Adapter)
	m.Adapter = inProject(dir, m.Adapter)
	s.integer("model.qlora_rank", &m.Rank, 1)
	m.Alpha = 2 * float64(m.Rank)
	s.number("model.qlora_alpha", &m.Alpha, above(0))
	m.Targets = s.targets("model.lora_targets")
	s.supported("model.quantize", new(string), []string{"none"}, "nf4")
}

var hostedID = regexp.MustCompile(`^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$`)

// modelPath takes a name for a folder if the project has such a folder, or if no hub name looks like it.
func (s *settings) modelPath(path *string, dir string) {
	const key = "model.path"
	s.require(key, "HuggingFaceTB/SmolLM2-135M-Instruct")
	if s.filled(key) && s.node(key).Kind == yaml.SequenceNode {
		s.fail(key, "is a list of models, which is not supported yet: name one")
		return
	}
	s.text(key, path)
	folder := inProject(dir, *path)
	switch info, err := os.Stat(folder); {
	case err == nil && info.IsDir(), strings.IndexAny(*path, "./~") == 0:
		*path = folder
	case hostedID.MatchString(*path):
		s.fail(key, "is the id of a hosted result: name its base model here and its downloaded adapter in model.adapter")
	}
}

func (s *settings) targets(key string) []string {
	projections := []string{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}
	words := s.words(key)
	if len(words) == 1 && (words[0] == "all" || words[0] == "all-linear") {
		return nil
	}
	var targets []string
	for _, word := range words {
		if !slices.Contains(projections, word) {
			s.fail(key, "has %.60q, but the projections are %s", word, strings.Join(projections, ", "))
		} else if !slices.Contains(targets, word) {
			targets = append(targets, word)
		}
	}
	return targets
}

func (s *settings) algorithm(a *Algorithm) {
	s.choice("algorithm.loss_fn", &a.LossFn, "ppo", "importance_sampling", "cispo")
	s.supported("algorithm.adv_estimator", new(string), []string{"grpo"}, "gae", "reinforce")
	s.choice("algorithm.scale_rewards", &a.ScaleRewards, "group", "batch", "none")
	s.choice("algorithm.aggregation", &a.Aggregation, "token", "sequence", "constant")
	s.number("algorithm.kl_penalty_coef", &a.KLPenalty, atLeast(0))
	s.number("algorithm.clip_low", &a.ClipLow, upTo(1))
	s.number("algorithm.clip_high", &a.ClipHigh, above(0))
	s.number("algorithm.cispo_cap", &a.CispoCap, above(0))
	s.flag("algorithm.mask_truncated", &a.MaskTruncated)
	for _, owned := range [][2]string{{"clip_low", "ppo"}, {"clip_high", "ppo"}, {"cispo_cap", "cispo"}} {
		if key := "algorithm." + owned[0]; s.filled(key) && a.LossFn != owned[1] {
			s.notices = append(s.notices, fmt.Sprintf("%s applies only when algorithm.loss_fn is %s", key, owned[1]))
		}
	}
}

func (s *settings) rollout(r *Rollout) {
	s.integer("rollout.max_tokens", &r.MaxTokens, 1)
	s.integer("rollout.max_context_window", &r.MaxContextWindow, 1)
	s.number("rollout.temperature", &r.Temperature, bounds{TemperatureRange, ValidTemperature})
	s.number("rollout.top_p", &r.TopP, upTo(1))
	if node := s.node("rollout.top_k"); node != nil && node.Value != "off" && node.Value != "-1" {
		s.integer("rollout.top_k", &r.TopK, 0)
	}
	s.flag("rollout.include_thinking", &r.IncludeThinking)
	seconds := r.RewardTimeout.Seconds()
	s.number("rollout.reward_timeout", &seconds, upTo(1e6))
	r.RewardTimeout = time.Duration(seconds * float64(time.Second))

	var mode string
	s.choice("rollout.thinking_mode", &mode, "disabled", "easy", "medium", "hard") // the older name
	s.choice("rollout.reasoning_mode", &mode, "disabled", "none", "minimal", "low", "medium", "high", "xhigh")
	if mode != "" {
		r.Thinking = new(mode != "disabled" && mode != "none")
	}
}

func (s *settings) trainer(t *Trainer) {
	s.integer("trainer.num_epochs", &t.NumEpochs, 1)
	s.integer("trainer.max_steps", &t.MaxSteps, 1)
	if !s.filled("trainer.num_epochs") && !s.filled("trainer.max_steps") {
		s.fail("trainer.num_epochs", "or trainer.max_steps is required, for example 1")
	}
	s.seed("trainer.seed", &t.Seed)
	s.number("trainer.learning_rate", &t.LearningRate, above(0))
	s.choice("trainer.schedule", &t.Schedule, "constant", "linear", "cosine")
	s.integer("trainer.warmup_steps", &t.WarmupSteps, 0)
	s.integer("trainer.updates_per_batch", &t.UpdatesPerBatch, 1)
	s.number("trainer.beta1", &t.Beta1, belowOne())
	s.number("trainer.beta2", &t.Beta2, belowOne())
	s.number("trainer.eps", &t.Eps, above(0))
	s.number("trainer.weight_decay", &t.WeightDecay, atLeast(0))
	s.number("trainer.grad_clip", &t.GradClip, atLeast(0))

	saveStep := -1
	s.integer("trainer.save_step", &saveStep, -1)
	if saveStep == 0 {
		s.fail("trainer.save_step", "is 0, but must be a number of steps, or -1 to save at the end only")
	}
	t.SaveStep = max(saveStep, 0)
}

// supported reads a choice of which only some values are built.
func (s *settings) supported(key string, dst *string, built []string, unbuilt ...string) {
	if node := s.node(key); node != nil && slices.Contains(unbuilt, node.Value) {
		s.fail(key, "is %s, which is not supported yet: use %s", node.Value, strings.Join(built, " or "))
		return
	}
	s.choice(key, dst, built...)
}

// unbuilt refuses the keys that ask for a feature that does not exist.
func (s *settings) unbuilt() {
	turns := 1
	s.integer("rollout.max_turns", &turns, 1)
	if turns > 1 {
		s.fail("rollout.max_turns", "is %d, but rollouts of several turns are not supported yet: use 1", turns)
	}
	refused := []string{
		"rollout.mcp_url", "rollout.rollout_timeout", "teacher.path", "teacher.agentic", "evals", "trainer.eval_step",
	}
	for _, key := range refused {
		if s.filled(key) {
			s.fail(key, "is not supported yet: remove it")
		}
	}
}

// inert accepts the keys that cannot change a local run of one turn without tools.
func (s *settings) inert() {
	for _, label := range []string{"description", "model.name", "model.description"} {
		s.text(label, new(string))
	}
	s.choice("rollout.termination_policy", new(string), "last_tool", "max_turns")
	s.number("rollout.tool_timeout", new(float64), above(0))
	s.integer("rollout.max_tool_response", new(int), 1)
	s.integer("rollout.max_tool_response_chars", new(int), 1)

	cloud := []string{
		"project_id", "organization_id", "dataset_id", "dataset_name", "trainer.max_billing",
		"model._resolvedCheckpointPath", "model._baseModelName", "model._resolvedSamplerCheckpointPath",
	}
	cloud = slices.DeleteFunc(cloud, func(key string) bool { return !s.filled(key) })
	if len(cloud) > 0 {
		s.notices = append(s.notices, "settings of the hosted service have no effect here: "+strings.Join(cloud, ", "))
	}
}

// inProject resolves a path of the configuration. The empty path stays empty.
func inProject(dir, path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	if home, err := os.UserHomeDir(); err == nil && strings.HasPrefix(path, "~/") {
		return filepath.Join(home, path[2:])
	}
	return filepath.Join(dir, path)
}

// runName makes the project's name safe to use as a folder's.
func runName(name, dir string) string {
	if absolute, err := filepath.Abs(dir); name == "" && err == nil {
		name = filepath.Base(absolute)
	}
	name = strings.Map(func(r rune) rune {
		if r == '/' || r == '\\' || unicode.IsControl(r) {
			return '-'
		}
		return r
	}, name)
	if strings.Trim(name, ".") == "" {
		return "run"
	}
	return name
}
