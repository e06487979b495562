package project

import (
	"cmp"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode"

	"lockstep/internal/credentials"
)

// maxGroupSize is the most samples that the engine draws for one prompt.
const maxGroupSize = 1 << 16

func sections() []string {
	return []string{"data", "model", "algorithm", "rollout", "trainer", "engine", "teacher", "sandbox", "data.columns", "env", envOptions, "watchdog", "wandb"}
}

// config asks for every valid key.
func (s *settings) config(dir string) Config {
	c := defaultConfig()
	if s.dialect != nil {
		s.translate()
	}
	s.text("project_name", &c.Name)
	c.Name = runName(c.Name, dir)
	if c.Env = s.env(); c.Env.Name == "" && s.dialect == nil {
		s.require("dataset_type", "rl or sft")
	} else {
		c.DatasetType, c.Data.TrainFile, c.Rollout.MaxTokens = RL, "", agentMaxTokens
	}
	s.choice("dataset_type", &c.DatasetType, RL, SFT, Distill, Midtrain)
	if c.Env.Name != "" && c.DatasetType != RL {
		s.fail("dataset_type", "is %s, but an environment trains by rl: remove this key, or the env section", c.DatasetType)
	}
	s.data(&c.Data, dir)
	if c.Models = s.models(dir); len(c.Models) > 0 {
		c.Model.Path = c.Models[0]
	}
	s.model(&c.Model, dir)
	s.algorithm(&c.Algorithm)
	s.rollout(&c.Rollout)
	s.turns(&c.Rollout)
	s.teacher(&c, dir)
	s.choice("sandbox.backend", &c.Sandbox.Backend, "auto", "docker", "podman", "bubblewrap", "none")
	s.size("sandbox.memory", &c.Sandbox.Memory)
	s.integer("sandbox.max_open", &c.Sandbox.MaxOpen, 1)
	s.trainer(&c.Trainer)
	s.updates(&c.Trainer, c.Data.BatchSize)
	c.Watchdog = s.watchdog()
	c.WandB = s.wandb(len(c.Models))
	c.Evals = s.evals(c, dir)
	s.engine(&c.Engine)
	for _, key := range append(hostedKeys(), "description", "model.description") {
		s.text(key, new(string))
	}
	if s.dialect != nil {
		s.dialect.finish(s, &c, dir)
		s.noticeUnused()
	}
	s.reportUnknown()
	return c
}

func (s *settings) engine(e *Engine) {
	s.choice("engine.device", &e.Device, "auto", "cpu", "cuda")
	s.size("engine.memory", &e.Memory)
	s.integer("engine.threads", &e.Threads, 0)
	s.flag("engine.reuse_forward", &e.ReuseForward)
	s.integer("engine.check_every", &e.CheckEvery, 1)
	s.text("engine.model", &e.Model)
	s.seconds("engine.retry_for", &e.RetryFor)
	if text, ok := s.scalar("engine.url"); ok {
		var err error
		if e.URL, err = credentials.Address(text); err != nil {
			s.fail("engine.url", "%v", err)
		}
	}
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
	s.flag("data.drop_last", &d.DropLast)
	s.flag("data.same_order", &d.SameOrder)
	d.Columns = s.columns()
	d.Rewards = s.words("data.rewards")
}

// columns takes any field's name. Whoever reads the rows knows which there are.
func (s *settings) columns() map[string]string {
	var columns map[string]string
	for _, key := range s.order {
		field, found := strings.CutPrefix(key, "data.columns.")
		if !found {
			continue
		}
		if column, ok := s.scalar(key); ok {
			if columns == nil {
				columns = map[string]string{}
			}
			columns[field] = column
		}
	}
	return columns
}

func (s *settings) model(m *Model, dir string) {
	s.text("model.name", &m.Name)
	s.text("model.adapter", &m.Adapter)
	m.Adapter = inProject(dir, m.Adapter)
	s.integer("model.qlora_rank", &m.Rank, 1)
	m.Alpha = 2 * float64(m.Rank)
	s.number("model.qlora_alpha", &m.Alpha, above(0))
	m.Targets = s.targets("model.lora_targets")
	s.choice("model.quantize", &m.Quantize, "none", "nf4")
}

func (s *settings) models(dir string) []string {
	const key = "model.path"
	before := s.problems.count
	paths := s.texts(key)
	if len(paths) == 0 && s.problems.count == before {
		s.fail(key, "is required, for example HuggingFaceTB/SmolLM2-135M-Instruct")
	}
	if len(paths) == 1 && !isFolder(inProject(dir, paths[0])) && strings.Contains(paths[0], ",") {
		paths = strings.FieldsFunc(paths[0], func(r rune) bool { return r == ',' })
	}
	for i, path := range paths {
		paths[i] = modelPath(dir, strings.TrimSpace(path))
	}
	if twice := repeated(paths); twice != "" {
		s.fail(key, "lists %.200q twice: keep one", twice)
	}
	return paths
}

// modelPath takes a name for a folder if the project has such a folder, or if no hub name looks like it.
// Any other name, such as a run's, stays as it is.
func modelPath(dir, name string) string {
	if folder := inProject(dir, name); isFolder(folder) || strings.IndexAny(name, "./~") == 0 {
		return folder
	}
	return name
}

func isFolder(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func (s *settings) teacher(c *Config, dir string) {
	t := Teacher{Agentic: c.Rollout.MaxTurns > 1} // several turns are of use only with tools
	s.text("teacher.path", &t.Path)
	s.text("teacher.adapter", &t.Adapter)
	s.choice("teacher.quantize", &t.Quantize, "none", "nf4")
	s.flag("teacher.agentic", &t.Agentic)
	if c.DatasetType != Distill {
		return
	}
	s.require("teacher.path", "a larger model of the student's family")
	t.Path, t.Adapter = modelPath(dir, t.Path), inProject(dir, t.Adapter)
	c.Teacher, c.Algorithm.KLPenalty = t, 0
}

func (s *settings) targets(key string) []string {
	projections := []string{"q_proj", "k_proj", "v_proj", "o_proj", "gate_proj", "up_proj", "down_proj"}
	words := s.words(key)
	if all := slices.IndexFunc(words, func(word string) bool { return word == "all" || word == "all-linear" }); all >= 0 {
		if len(words) == 1 {
			return nil
		}
		words = slices.Concat(words[:all], projections, words[all+1:])
	}
	projections = append(projections, "gate_up_proj", "attention", "mlp", "lm_head") // "all" leaves out the head, as in PEFT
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
	s.choice("algorithm.loss_fn", &a.LossFn, "ppo", "importance_sampling", "cispo", "dro")
	s.choice("algorithm.adv_estimator", &a.Estimator, "grpo", "gae", "reinforce")
	s.number("algorithm.gae_lambda", &a.Lambda, bounds{"from 0 to 1", func(x float64) bool { return x >= 0 && x <= 1 }})
	s.choice("algorithm.scale_rewards", &a.ScaleRewards, "group", "batch", "none")
	s.choice("algorithm.aggregation", &a.Aggregation, "token", "sequence", "constant", "sum")
	s.number("algorithm.kl_penalty_coef", &a.KLPenalty, atLeast(0))
	s.number("algorithm.clip_low", &a.ClipLow, upTo(1))
	s.number("algorithm.clip_high", &a.ClipHigh, above(0))
	s.number("algorithm.cispo_cap", &a.CispoCap, above(0))
	s.number("algorithm.cispo_floor", &a.CispoFloor, atLeast(0))
	if a.CispoFloor >= a.CispoCap {
		s.fail("algorithm.cispo_floor", "is %g, but must be below the upper limit, %g", a.CispoFloor, a.CispoCap)
	}
	beta := 0.05
	if s.number("algorithm.dro_beta", &beta, atLeast(0)); a.LossFn == "dro" {
		a.DROBeta = beta
	}
	s.flag("algorithm.mask_truncated", &a.MaskTruncated)
}

func (s *settings) rollout(r *Rollout) {
	s.integer("rollout.max_tokens", &r.MaxTokens, 1)
	s.integer("rollout.max_context_window", &r.MaxContextWindow, 1)
	s.number("rollout.temperature", &r.Temperature, temperatures())
	s.number("rollout.top_p", &r.TopP, upTo(1))
	if node := s.node("rollout.top_k"); node != nil && node.Value != "off" && node.Value != "-1" {
		s.integer("rollout.top_k", &r.TopK, 0)
	}
	s.flag("rollout.include_thinking", &r.IncludeThinking)
	s.integer("rollout.max_open_groups", &r.MaxOpenGroups, 1)

	var mode string
	s.choice("rollout.thinking_mode", &mode, "disabled", "easy", "medium", "hard") // the older name
	s.choice("rollout.reasoning_mode", &mode, "disabled", "none", "minimal", "low", "medium", "high", "xhigh")
	switch mode {
	case "":
	case "disabled", "none":
		r.Thinking = new(false)
	default:
		r.Thinking = new(true)
		r.Effort = cmp.Or(map[string]string{"easy": "low", "hard": "high"}[mode], mode)
	}
}

func (s *settings) turns(r *Rollout) {
	s.integer("rollout.max_turns", &r.MaxTurns, 1)
	s.choice("rollout.termination_policy", &r.Termination, "last_tool", "max_turns")
	s.seconds("rollout.reward_timeout", &r.RewardTimeout)
	s.seconds("rollout.tool_timeout", &r.ToolTimeout)
	s.seconds("rollout.rollout_timeout", &r.Timeout)
	s.integer("rollout.max_tool_response", &r.MaxToolTokens, 1)
	s.integer("rollout.max_tool_response_chars", &r.MaxToolChars, 1)
	for i, address := range s.texts("rollout.mcp_url") {
		switch {
		case !validURL(address):
			s.fail("rollout.mcp_url", "needs addresses like https://example.com/mcp or localhost:8931, and number %d is neither", i+1)
		case !slices.Contains(r.MCP, address):
			r.MCP = append(r.MCP, address)
		}
	}
}

func (s *settings) trainer(t *Trainer) {
	s.integer("trainer.num_epochs", &t.NumEpochs, 1)
	s.integer("trainer.max_steps", &t.MaxSteps, 1)
	if !s.filled("trainer.num_epochs") && !s.filled("trainer.max_steps") {
		s.fail("trainer.num_epochs", "or %s is required, for example 1", s.name("trainer.max_steps"))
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
	s.checkpoints(t)
}

func (s *settings) updates(t *Trainer, batchSize int) {
	s.integer("trainer.minibatches", &t.Minibatches, 1)
	if t.Minibatches > 0 && batchSize%t.Minibatches != 0 {
		s.fail("trainer.minibatches", "is %d, but must divide the batch size, %d", t.Minibatches, batchSize)
	}
	if t.Minibatches == 1 { // the same run as without the key
		t.Minibatches = 0
	}
	s.flag("trainer.skip_empty", &t.SkipEmpty)
	s.integer("trainer.max_staleness", &t.MaxStaleness, 0)
}

func (s *settings) watchdog() Watchdog {
	w := Watchdog{ExitCode: 2}
	s.secondsOrOff("watchdog.timeout", &w.Timeout)
	if s.integer("watchdog.exit_code", &w.ExitCode, 1); w.ExitCode > 255 {
		s.fail("watchdog.exit_code", "is %d, but must be at most 255", w.ExitCode)
	}
	if w.Timeout == 0 {
		return Watchdog{}
	}
	return w
}

func (s *settings) checkpoints(t *Trainer) {
	saveStep := -1
	s.integer("trainer.save_step", &saveStep, -1)
	if saveStep >= 0 {
		t.SaveStep = cmp.Or(saveStep, EachEpoch)
	}
	s.secondsOrOff("trainer.save_interval", &t.SaveInterval)
	s.integer("trainer.keep_checkpoints", &t.KeepCheckpoints, 0)
	if t.KeepCheckpoints == 1 {
		s.fail("trainer.keep_checkpoints", "is 1, which leaves nothing to go back to if that one is damaged: use 2 or more, or remove the key")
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
