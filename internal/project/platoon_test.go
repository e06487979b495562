package project

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"
)

const minimalTinker = `train:
  model_name: org/model
  num_epochs: 2
log_path: logs
env: {name: number-search}
`

const fullTinker = `train:
  model_name: org/model
  renderer_name: qwen3_disable_thinking
  context_window_length: 900
  batch_size: 6
  num_epochs: 2
  max_training_steps: 7
  num_minibatches: 3
  num_microbatches: 2
  max_staleness: 1
  lora_rank: 4
  loss_fn: cispo
  loss_fn_config: {clip_low_threshold: 0.5, clip_high_threshold: 2}
  optimizer: {learning_rate: 2e-4, beta1: 0.7, beta2: 0.8, eps: 1e-7, weight_decay: 0.1, grad_clip_norm: 1e12}
  num_concurrent_rollout_workflow_workers: 9
  workflow_config:
    group_size: 5
    rollout_config: {max_steps: 11, timeout: 12, step_timeout: 13, verbose: true}
eval:
  strategy: step
  every: 4
  num_concurrent_rollout_workflow_workers: 14
  workflow_config:
    group_size: 2
    rollout_config: {max_steps: 15, timeout: 16, step_timeout: 17}
checkpoint: {strategy: epoch, every: 3, load_checkpoint_path: "tinker://id/weights/9"}
log_path: /logs
tinker_base_url: localhost:9
stats:
  experiment_name: exp
  trial_name: ../trial
  wandb: {mode: online, api_key: hunter2hunter2, tags: [a]}
watchdog: {enabled: true, timeout_seconds: 18, exit_code: 19}
env: {name: textcraft, options: {depth: 2}}
rollout: {max_tokens: 20}
`

const fullAReaL = `experiment_name: exp
trial_name: seed${seed}
seed: 5
total_train_epochs: 2
tokenizer_path: ${actor.path}
cluster: {n_nodes: 1, n_gpus_per_node: 2, fileroot: /cluster, name_resolve: {type: nfs}}
rollout:
  max_concurrent_rollouts: ${train_dataset.batch_size}
  max_head_offpolicyness: 2
gconfig: {max_new_tokens: 4000, temperature: 0.9}
workflow_config:
  group_size: 3
  rollout_config: {max_steps: 7, timeout: 8}
actor:
  path: org/model
  eps_clip: 0.1
  eps_clip_higher: 0.3
  reward_scaling: 1.0
  reward_bias: 0.5
  lora_rank: 8
  lora_alpha: ${.lora_rank}
  target_modules: [all-linear]
  mb_spec: {max_tokens_per_mb: 100}
  optimizer: {lr: 2e-6, lr_scheduler_type: cosine}
ref: {optimizer: null, mb_spec: "${actor.mb_spec}"}
loss_fn_config: {loss_fn: grpo}
sglang: {context_length: 900, lora_target_modules: "${actor.target_modules}"}
train_dataset: {batch_size: 4}
saver: {freq_epochs: 2, freq_steps: null}
recover: {mode: auto, freq_steps: 5, freq_secs: 60}
evaluator: {freq_steps: 6}
stats_logger: {wandb: {wandb_api_key: "hunter2${hunter2"}}
recursive: true
train_difficulties: [easy, Hard]
env: {name: textcraft-synth}
`

// readNoticed reads settings without any data, and returns their notices as well.
func readNoticed(text string, overrides ...string) (*Project, error) {
	var problems Problems
	s, err := parseSettings("p.yaml", strings.NewReader(text), overrides, &problems)
	if err != nil {
		return nil, err
	}
	p := &Project{Config: s.config("demo"), position: s.position, names: s.names}
	p.explain(s)
	return p, problems.Err()
}

func translated(t *testing.T, text string, overrides ...string) *Project {
	t.Helper()
	p, err := readNoticed(text, overrides...)
	must(t, err)
	return p
}

// wantSame compares a file of Platoon's with one of our own, and returns what only the former can say.
func wantSame(t *testing.T, theirs *Project, ours string) (Platoon, []Eval, int) {
	t.Helper()
	got := theirs.Config
	platoon, evals, saveStep := *got.Platoon, got.Evals, got.Trainer.SaveStep
	got.Platoon, got.Evals, got.Trainer.SaveStep, got.WandB = nil, nil, 0, WandB{}
	changes, err := got.Changes(translated(t, ours).Config)
	must(t, err)
	wantEqual(t, changes, nil)
	return platoon, evals, saveStep
}

func wantNotices(t *testing.T, p *Project, want ...string) {
	t.Helper()
	wantProblems(t, fmt.Errorf("%s", strings.Join(p.Notices, "\n")), want...)
}

func TestTinkerDefaultsArePlatoons(t *testing.T) {
	p := translated(t, minimalTinker)
	platoon, evals, saveStep := wantSame(t, p, `project_name: platoon_tinker-run
env: {name: number-search, step_timeout: 300}
data: {batch_size: 32, group_size: 8, drop_last: true, same_order: true}
model: {path: org/model, qlora_rank: 32, qlora_alpha: 32, lora_targets: [all, lm_head]}
algorithm: {loss_fn: cispo, cispo_cap: 5, aggregation: sum, scale_rewards: none, kl_penalty_coef: 0}
rollout: {max_tokens: 512, max_open_groups: 32}
trainer: {num_epochs: 2, seed: 42, learning_rate: 3e-5, grad_clip: 0, skip_empty: true, max_staleness: 3}
watchdog: {timeout: 600, exit_code: 2}
`)
	wantEqual(t, platoon, Platoon{Folder: "demo/logs/platoon_tinker/run"})
	wantEqual(t, evals, []Eval{{Name: "eval", Step: EachEpoch, Passes: []Pass{{1, 1}}, MaxOpenGroups: 256}})
	wantEqual(t, saveStep, EachEpoch)
	wantNotices(t, p, "p.yaml:1: train.max_staleness is not set, which Platoon takes for no bound: here it is 3")
}

func TestEveryTinkerKey(t *testing.T) {
	p := translated(t, fullTinker)
	platoon, evals, saveStep := wantSame(t, p, `project_name: exp-..-trial
env: {name: textcraft, options: {depth: 2}, max_steps: 11, step_timeout: 13}
data: {batch_size: 6, group_size: 5, drop_last: true, same_order: true}
model: {path: org/model, qlora_rank: 4, qlora_alpha: 32, lora_targets: [all, lm_head]}
algorithm: {loss_fn: cispo, cispo_floor: 0.5, cispo_cap: 2, aggregation: sum, scale_rewards: none, kl_penalty_coef: 0}
rollout: {max_tokens: 20, max_open_groups: 9, max_context_window: 900, rollout_timeout: 12, reasoning_mode: disabled}
trainer: {num_epochs: 2, max_steps: 7, seed: 42, minibatches: 3, skip_empty: true, max_staleness: 1,
  learning_rate: 2e-4, beta1: 0.7, beta2: 0.8, eps: 1e-7, weight_decay: 0.1, grad_clip: 1e12}
watchdog: {timeout: 18, exit_code: 19}
engine: {url: "http://localhost:9"}
`)
	wantEqual(t, platoon, Platoon{Folder: "/logs/exp/..-trial", StartFrom: "tinker://id/weights/9"})
	wantEqual(t, evals, []Eval{{"eval", 4, []Pass{{2, 1}}, "", 0, 15, 17 * time.Second, 16 * time.Second, 14}})
	wantEqual(t, []bool{Due(saveStep, 10, 5), Due(saveStep, 15, 5)}, []bool{false, true})
	wantNotices(t, p,
		"p.yaml:34: env.name is textcraft without sub-agents",
		"p.yaml:3: train.renderer_name",
		"p.yaml:28: tinker_base_url sends this run, with its prompts and replies, to http://localhost:9",
		"p.yaml: no effect here: train.workflow_config.rollout_config.verbose (line 18)",
		"train.num_microbatches (line 9)")
	wantEqual(t, []string{p.Key("data.batch_size"), p.Position("data.batch_size")}, []string{"train.batch_size", "p.yaml:5"})
}

func TestAnAdapterWinsOverACheckpointPath(t *testing.T) {
	p := translated(t, minimalTinker, "train.max_staleness=0", "checkpoint.load_checkpoint_path=a", "model.adapter=b")
	wantNotices(t, p, "command line: checkpoint.load_checkpoint_path gives way to model.adapter")
}

func TestEveryKindOfAReaLKey(t *testing.T) {
	p := translated(t, fullAReaL, "seed=6", "+train_dataset.batch_size=2")
	platoon, evals, saveStep := wantSame(t, p, `project_name: exp-seed6
env: {name: textcraft-synth, max_steps: 7, options: {recursive: true, train_difficulties: [easy, hard]}}
data: {batch_size: 2, group_size: 3, drop_last: true, same_order: true}
model: {path: org/model, qlora_rank: 8, qlora_alpha: 8}
algorithm: {loss_fn: ppo, clip_low: 0.1, clip_high: 0.3, aggregation: token, scale_rewards: none, kl_penalty_coef: 0}
rollout: {max_tokens: 512, max_open_groups: 2, max_context_window: 900, rollout_timeout: 8, temperature: 0.9}
trainer: {num_epochs: 2, seed: 6, skip_empty: true, max_staleness: 2, save_interval: 60,
  learning_rate: 2e-6, schedule: cosine, beta2: 0.999, weight_decay: 0.01}
`)
	wantEqual(t, platoon, Platoon{Folder: "demo/runs/exp-seed6"})
	wantEqual(t, evals, []Eval{{Name: "eval", Step: 6, Passes: []Pass{{1, 0.9}}}})
	wantEqual(t, saveStep, 2*EachEpoch)
	wantNotices(t, p,
		"p.yaml:32: stats_logger.wandb.wandb_api_key is not used",
		"p.yaml:10: gconfig.max_new_tokens is 4000, but a turn has at most 512",
		"p.yaml:24: actor.optimizer.lr is 2e-06 in a file for training all weights, but training here is LoRA",
		"goes without: actor.reward_bias (line 19), recover.freq_steps (line 30)",
		"no effect here: tokenizer_path (line 5), actor.mb_spec.max_tokens_per_mb (line 23)",
		"cluster.* (line 6), sglang.lora_target_modules (line 27), ref.mb_spec.max_tokens_per_mb (line 25)")
}

// No key may be dropped in silence: setting one changes the config or the notices, or is refused.
func TestNoKeyOfADialectIsIgnored(t *testing.T) {
	for text, d := range map[string]*dialect{minimalTinker: tinkerDialect(), fullAReaL: arealDialect()} {
		before := translated(t, text)
		for _, key := range d.keys() {
			key = strings.Replace(key, "*", "any", 1)
			p, err := readNoticed(text, key+"=21")
			if err != nil && strings.Contains(err.Error(), "unknown key") {
				t.Error(err)
			}
			changes, _ := p.Config.Changes(before.Config)
			if err == nil && changes == nil && fmt.Sprint(p.Notices) == fmt.Sprint(before.Notices) && !strings.HasPrefix(key, "cluster.") {
				t.Errorf("%s changes nothing, and gets no notice", key)
			}
		}
	}
}

func TestOverridesOfPlatoonsFiles(t *testing.T) {
	for _, c := range []struct{ text, overrides, want string }{
		{minimalTinker, "train.batch_size=1", `"batch_size":1,`},
		{minimalTinker, "train.context_window_length=none", `"max_context_window":32768`},
		{minimalTinker, "eval.strategy=none", `"evals":null`},
		{minimalTinker, "eval.every=0", `"evals":null`},
		{minimalTinker, "eval.workflow_config.rollout_config.max_steps=2", `"passes":[{"k":8,`},
		{minimalTinker, "checkpoint.strategy=none", `"save_step":0`},
		{minimalTinker, "checkpoint.strategy=step checkpoint.every=4", `"save_step":4`},
		{minimalTinker, "watchdog.enabled=0", `"events":true},"platoon"`},
		{minimalTinker, "train.max_staleness=0", `"skip_empty":true}`},
		{minimalTinker, "train.loss_fn=ppo", `"clip_low":1,"clip_high":4`},
		{minimalTinker, "train.loss_fn=ppo train.loss_fn_config.clip_low_threshold=0.75 train.loss_fn_config.clip_high_threshold=1.5", `"clip_low":0.25,"clip_high":0.5`},
		{minimalTinker, "train.loss_fn=dro train.loss_fn_config.beta=0.3", `"dro_beta":0.3`},
		{minimalTinker, "train.loss_fn_config.clip_low_threshold=0.5", `"cispo_cap":4,"cispo_floor":0.5`},
		{minimalTinker, "project_name=second", `"folder":"demo/logs/platoon_tinker/second"`},
		{minimalTinker, "data.train_file=tasks.jsonl", `"train_file":"demo/tasks.jsonl"`},
		{minimalTinker, "env.name=textcraft eval_difficulties=easy,hard recursive=1", `{"eval_difficulties":["easy","hard"],"recursive":true}`},
		{fullTinker, "data.batch_size=9", `"batch_size":9,`},
		{fullTinker, "data.batch_size=9 train.batch_size=12", `"batch_size":12,`},
		{fullTinker, "train.batch_size=12 data.batch_size=9", `"batch_size":9,`},
		{fullTinker, "trainer.learning_rate=null", `"learning_rate":0.00003`},
		{fullTinker, "trainer.save_step=8", `"save_step":8`},
		{fullTinker, "tinker_base_url=null", `"threads":0,"retry_for_ns"`},
		{fullTinker, "engine.url=null", `"threads":0,"retry_for_ns"`},
		{fullAReaL, "gconfig.max_new_tokens=30", `"max_tokens":30,`},
		{fullAReaL, "rollout.max_tokens=700", `"max_tokens":700,`},
		{fullAReaL, "actor.optimizer.warmup_steps_proportion=0.25", `"warmup_share":0.25`},
		{fullAReaL, "actor.optimizer.warmup_steps_proportion=0.25 trainer.warmup_steps=3", `"start_from":""}`},
		{fullTinker, "env.options.stop_token=a env.options.secret=12345678901234567890", `"secret":12345678901234567890,"stop_token":"a"`},
		{fullTinker, "stats.wandb.enabled=true", `"timeout_ns":18000000000`},
		{fullAReaL, "gconfig.greedy=true", `"temperature":0,`},
		{fullAReaL, "actor.eps_clip_higher=null", `"clip_low":0.1,"clip_high":0.1`},
		{fullAReaL, "loss_fn_config.loss_fn=cispo loss_fn_config.clip_high_threshold=3", `"cispo_cap":3`},
		{fullAReaL, "seed=null trial_name=${actor.optimizer.beta2}-\\${x}", `"project_name":"exp-0.999-${x}"`},
		{fullAReaL, "env.options.recursive=false train_difficulties=[]", `"options":{"recursive":false}`},
	} {
		text, err := json.Marshal(translated(t, c.text, strings.Fields(c.overrides)...).Config)
		must(t, err)
		if !strings.Contains(string(text), c.want) {
			t.Errorf("%s: no %s in %s", c.overrides, c.want, text)
		}
	}
}

func TestProblemsOfPlatoonsFilesNameTheUsersKey(t *testing.T) {
	changed := func(text, old, replacement string) string { return strings.Replace(text, old, replacement, 1) }
	for _, c := range []struct{ text, override, want string }{
		{changed(fullTinker, "batch_size: 6", "batch_size: six"), "", `p.yaml:5: train.batch_size is "six", but must be a whole number`},
		{changed(fullTinker, "lora_rank", "lora_rnak"), "", `p.yaml:11: unknown key "train.lora_rnak": did you mean train.lora_rank?`},
		{changed(fullTinker, "log_path: /logs\n", ""), "", "p.yaml: log_path is required"},
		{changed(minimalTinker, "env: {name: number-search}", ""), "", "p.yaml: env.name is required: set it in the file or add env.name=NAME, with one of number-search, textcraft"},
		{fullTinker + "data: {batch_size: 3}", "", "p.yaml:36: data.batch_size sets the same as train.batch_size at p.yaml:5"},
		{fullTinker, "train.batch_size=4", "p.yaml:8: train.num_minibatches is 3, but must divide the batch size, 4"},
		{minimalTinker, "train.num_epochs=null", "command line: train.num_epochs or train.max_training_steps is required"},
		{minimalTinker, "train.num_steps=3", "did you mean train.max_training_steps?"},
		{minimalTinker, "train.rollouts_per_task=3", "did you mean train.workflow_config.group_size?"},
		{minimalTinker, "train.optimizer.lr=3", "did you mean train.optimizer.learning_rate?"},
		{minimalTinker, "train.optimizer=adam", "train.optimizer is a section"},
		{minimalTinker, "eval.strategy=steps", `eval.strategy is "steps", but must be one of epoch, step, none: did you mean step?`},
		{minimalTinker, "train.loss_fn=cross_entropy", `train.loss_fn is "cross_entropy", but must be one of`},
		{minimalTinker, "dataset_type=sft", "an environment trains by rl"},
		{fullAReaL, "actor.optimizer.learning_rate=1", "did you mean actor.optimizer.lr?"},
		{fullAReaL, "sglang.mem_fraction=1", "did you mean sglang.mem_fraction_static?"},
		{fullAReaL, "actor.lora_rank=${actor.lora_alpha}", "p.yaml:21: actor.lora_alpha is part of a cycle, actor.lora_rank -> actor.lora_alpha -> actor.lora_rank"},
		{fullAReaL, "actor.path=${actor.path}", "command line: actor.path is part of a cycle"},
		{fullAReaL, "trial_name=${sed}", `trial_name refers to "sed", which is not set: did you mean seed?`},
		{fullAReaL, "trial_name=${actor}", "refers to the section actor"},
		{fullAReaL, "trial_name=a${train_difficulties}", "has no single value"},
		{fullAReaL, "trial_name=${oc.env:HOME}", `uses the resolver "oc.env"`},
		{fullAReaL, "trial_name=${seed", "not closed"},
		{fullAReaL, "trial_name=${stats_logger.wandb.wandb_api_key}", "may hold a secret"},
		{fullAReaL, "env.options.password=a trial_name=${env.options.password}", "may hold a secret"},
	} {
		_, err := readNoticed(c.text, strings.Fields(c.override)...)
		wantProblems(t, err, c.want)
	}
}

func TestReferencesCannotGrowWithoutBound(t *testing.T) {
	for _, form := range []string{`"${vllm.k%[1]d}${vllm.k%[1]d}"`, `["${vllm.k%[1]d}", "${vllm.k%[1]d}"]`} {
		text := fullAReaL + "vllm:\n  k0: text\n"
		for i := range 60 {
			text += fmt.Sprintf("  k%d: ", i+1) + fmt.Sprintf(form, i) + "\n"
		}
		if _, err := readNoticed(text); !strings.Contains(fmt.Sprint(err), "passes the limits of a configuration") {
			t.Errorf("got %.300v", err)
		}
	}
}

func TestAnAPIKeyGoesNowhere(t *testing.T) {
	for _, c := range []struct{ text, override string }{
		{fullTinker, ""}, {fullAReaL, ""},
		{fullTinker, "stats.wandb.apikey=hunter2"}, {fullTinker, "stats.wandb=hunter2"},
		{fullTinker, "train.workflow_config.rollout_config.model_api_key=hunter2"},
		{strings.Replace(fullTinker, "api_key: ", "api_key:", 1), ""},
		{fullTinker, "stats.wandb.api_key:hunter2"},
		{fullTinker, "env.options.judge.OPENAI_API_KEY=hunter2 env.options.hf_token=hunter2 env.options.repos=[https://me:hunter2@host/a]"},
	} {
		p, err := readNoticed(c.text, strings.Fields(c.override)...)
		said := fmt.Sprint(err)
		if p != nil {
			stored, err := json.Marshal(p.Config)
			must(t, err)
			said += fmt.Sprint(p.Notices, string(stored))
		}
		if strings.Contains(said, "hunter2") {
			t.Errorf("the key is in %s", said)
		}
	}
}

func TestAMisplacedKeyDoesNotChangeTheDialect(t *testing.T) {
	_, err := readNoticed(minimalConfig + "train: {seed: 1}\n")
	wantProblems(t, err, `unknown key "train": did you mean trainer?`)
}

func FuzzPlatoonConfig(f *testing.F) {
	f.Add(fullTinker, "train.loss_fn=ppo\neval=null")
	f.Add(fullAReaL, "trial_name=${.seed}\\${\nref.optimizer=${actor.optimizer}")
	f.Add(minimalTinker, "env.options.a.b=[1, {c: d}]\nenv.options.a=&x [*x]")
	f.Fuzz(func(t *testing.T, text, overrides string) {
		p, err := readNoticed(text, strings.FieldsFunc(overrides, func(r rune) bool { return r == '\n' })...)
		if err != nil {
			return
		}
		if c := p.Config; c.Platoon != nil && (c.Env.Name == "" || c.DatasetType != RL || c.Platoon.Folder == "" || c.Data.BatchSize < 1) {
			t.Errorf("accepted %+v", c)
		}
		_, err = json.Marshal(p.Config)
		must(t, err)
	})
}
