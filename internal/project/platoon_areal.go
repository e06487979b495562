package project

import (
	"cmp"
	"path/filepath"
	"slices"
)

// arealDialect is the YAML of Platoon's AReaL back end, with the keys of the AReaL that Platoon 0.1.0 pins.
func arealDialect() *dialect {
	return &dialect{
		renames: slices.Concat([]rename{
			{"seed", "trainer.seed", "1"},
			{"total_train_epochs", "trainer.num_epochs", "1"},
			{"total_train_steps", "trainer.max_steps", ""},
			{"train_dataset.batch_size", "data.batch_size", "1"},
			{"train_dataset.shuffle", "data.shuffle", ""},
			{"train_dataset.drop_last", "data.drop_last", ""},
			{"rollout.max_concurrent_rollouts", "rollout.max_open_groups", ""},
			{"rollout.max_head_offpolicyness", "trainer.max_staleness", ""},
			{"gconfig.temperature", "rollout.temperature", ""},
			{"gconfig.top_p", "rollout.top_p", ""},
			{"gconfig.top_k", "rollout.top_k", ""},
			{"sglang.context_length", "rollout.max_context_window", ""},
			{"loss_fn_config.loss_fn", "algorithm.loss_fn", "ppo"},
			{"actor.path", "model.path", ""},
			{"actor.lora_rank", "model.qlora_rank", ""},
			{"actor.lora_alpha", "model.qlora_alpha", ""},
			{"actor.target_modules", "model.lora_targets", ""},
			{"actor.kl_ctl", "algorithm.kl_penalty_coef", ""},
			{"actor.ppo_n_minibatches", "trainer.minibatches", ""},
			{"actor.optimizer.lr", "trainer.learning_rate", "1e-3"},
			{"actor.optimizer.weight_decay", "trainer.weight_decay", "0.01"},
			{"actor.optimizer.beta1", "trainer.beta1", ""},
			{"actor.optimizer.beta2", "trainer.beta2", "0.999"},
			{"actor.optimizer.eps", "trainer.eps", ""},
			{"actor.optimizer.lr_scheduler_type", "trainer.schedule", ""},
			{"actor.optimizer.gradient_clipping", "trainer.grad_clip", ""},
			{"stats_logger.wandb.wandb_base_url", "wandb.base_url", ""},
			{"stats_logger.wandb.wandb_api_key", "wandb.api_key", ""},
		}, workflowRenames("workflow_config", "1"), platoonDefaults(),
			wandbRenames("stats_logger.wandb", "mode project entity name group tags notes")),
		read: slices.Concat(
			[]string{"experiment_name", "trial_name", "gconfig.max_new_tokens", "gconfig.greedy"},
			under("loss_fn_config", "clip_low_threshold clip_high_threshold"),
			under("actor", "use_lora eps_clip eps_clip_higher optimizer.warmup_steps_proportion"),
			under("saver", "freq_epochs freq_steps freq_secs"),
			under("recover", "freq_epochs freq_steps freq_secs"),
			under("evaluator", "freq_epochs freq_steps"),
			textcraftKeys(),
		),
		unused: []unusedKeys{
			{notNeeded, arealUnused()},
			{"one process samples and trains here, so the settings of the cluster and its servers have no effect", arealCluster()},
			{notLogged, slices.Concat(
				under("stats_logger", "experiment_name trial_name fileroot tensorboard.path"),
				under("stats_logger.wandb", "job_type config.* id_suffix"),
				under("stats_logger.swanlab", "project name config.* logdir mode api_key"),
			)},
		},
		neutral:      arealNeutral(),
		interpolates: true,
		prepare:      (*settings).prepareAReaL,
		finish:       (*settings).finishAReaL,
	}
}

// The keys of actor and of ref that say how AReaL's trainer computes.
const arealEngineKeys = `experiment_name trial_name attn_impl is_critic pad_to_maximum disable_dropout gradient_checkpointing dtype
	grad_reduce_dtype weight_update_mode backend fsdp.* megatron.* mb_spec.n_mbs mb_spec.granularity mb_spec.max_tokens_per_mb
	mb_spec.n_mbs_divisor optimizer.offload optimizer.initial_loss_scale optimizer.min_loss_scale optimizer.loss_scale_window
	optimizer.hysteresis`

func arealUnused() []string {
	const timer, norm = "experiment_name trial_name fileroot", "mean_leave1out std_unbiased eps group_size"
	actor := slices.Concat(
		under("actor", arealEngineKeys),
		under("actor", `group_size temperature max_new_tokens kl_estimator recompute_logprob overlong_tokens overlong_penalty_factor
			log_agent_stats log_agent_stats_keys`),
		under("actor.reward_norm", norm), under("actor.adv_norm", norm),
	)
	return slices.Concat(
		[]string{"tokenizer_path"}, actor, workflowUnused("workflow_config"),
		under("train_dataset", "path type pin_memory num_workers max_length"),
		under("valid_dataset", "path type pin_memory num_workers max_length batch_size shuffle drop_last"),
		under("gconfig", "n_samples max_tokens"),
		under("saver", timer), under("recover", timer+" retries"), under("evaluator", timer),
	)
}

func arealCluster() []string {
	return slices.Concat(
		[]string{"allocation_mode", "enable_offload", "async_training", "vllm.*", "scheduler.*", "perf_tracer.*"},
		under("cluster", "cluster_name fileroot n_nodes n_gpus_per_node"),
		under("cluster.name_resolve", "type nfs_record_root etcd3_addr ray_actor_name"),
		under("launcher", `inference_server_cpus_per_gpu inference_server_mem_per_gpu trainer_cpus_per_gpu trainer_mem_per_gpu
			inference_server_env_vars trainer_env_vars slurm.*`),
		under("rollout", `experiment_name trial_name queue_size consumer_batch_size enable_rollout_tracing check_trajectory_format
			schedule_policy setup_timeout request_timeout request_retries pause_grace_period shuffle_cross_task ensure_batch_divisible_by`),
		under("ref", arealEngineKeys),
		under("ref", `path init_from_scratch use_lora lora_rank lora_alpha target_modules peft_type group_size ppo_n_minibatches eps_clip
			eps_clip_higher c_clip temperature m2_threshold reward_norm.* reward_scaling reward_bias reward_clip overlong_reward_penalty
			overlong_tokens overlong_penalty_factor mask_no_eos_with_zero discount gae_lambda adv_norm.* kl_ctl kl_estimator
			recompute_logprob use_decoupled_loss behav_imp_weight_cap importance_sampling_level dynamic_sampling log_agent_stats
			log_agent_stats_keys max_new_tokens optimizer.*`),
		under("sglang", `model_path random_seed skip_tokenizer_init disable_cuda_graph disable_radix_cache disable_cuda_graph_padding
			enable_nccl_nvls disable_outlines_disk_cache disable_custom_all_reduce disable_overlap_schedule enable_mixed_chunk
			enable_dp_attention enable_ep_moe enable_torch_compile torch_compile_max_bs cuda_graph_max_bs cuda_graph_bs torchao_config
			enable_nan_detection enable_p2p_check triton_attention_reduce_in_fp32 triton_attention_num_kv_splits
			num_continuous_decode_steps enable_memory_saver allow_auto_truncate attention_backend enable_multimodal sampling_backend
			mem_fraction_static max_running_requests chunked_prefill_size max_prefill_tokens schedule_policy schedule_conservativeness
			cpu_offload_gb dtype kv_cache_dtype dp_size ep_size enable_lora max_lora_rank lora_target_modules lora_paths max_loaded_loras
			max_loras_per_batch lora_backend log_level log_level_http log_requests log_requests_level show_time_cost enable_metrics
			decode_log_interval enable_multithread_load enable_fast_load`),
	)
}

// arealNeutral holds the keys that would change what is learned. With "", only an unset one is honoured.
func arealNeutral() map[string]string {
	return map[string]string{
		"total_train_n_seqs":              "",
		"gconfig.min_new_tokens":          "0",
		"gconfig.stop":                    "",
		"gconfig.stop_token_ids":          "",
		"gconfig.frequency_penalty":       "0",
		"actor.init_from_scratch":         "false",
		"actor.peft_type":                 "lora",
		"actor.c_clip":                    "",
		"actor.m2_threshold":              "",
		"actor.reward_scaling":            "1",
		"actor.reward_bias":               "0",
		"actor.reward_clip":               "",
		"actor.reward_norm.mean_level":    "",
		"actor.reward_norm.std_level":     "",
		"actor.adv_norm.mean_level":       "",
		"actor.adv_norm.std_level":        "",
		"actor.overlong_reward_penalty":   "false",
		"actor.mask_no_eos_with_zero":     "false",
		"actor.discount":                  "1",
		"actor.gae_lambda":                "1",
		"actor.use_decoupled_loss":        "false",
		"actor.behav_imp_weight_cap":      "",
		"actor.importance_sampling_level": "token",
		"actor.dynamic_sampling":          "false",
		"actor.optimizer.type":            "adam",
		"actor.optimizer.min_lr_ratio":    "0",
		"recover.mode":                    "auto",
		"evaluator.freq_secs":             "",
	}
}

func (s *settings) prepareAReaL() {
	s.arealWandB()
	if s.lossName() == "grpo" { // AReaL's name for the same loss
		e := s.entries["algorithm.loss_fn"]
		e.node = textNode("ppo")
		s.set("algorithm.loss_fn", e)
	}
	ppo := []rename{{"actor.eps_clip", "algorithm.clip_low", ""}, {"actor.eps_clip_higher", "algorithm.clip_high", ""}}
	if !s.filled("actor.eps_clip_higher") && !s.filled("algorithm.clip_high") {
		ppo[1].theirs = "actor.eps_clip"
	}
	cispo := []rename{
		{"loss_fn_config.clip_low_threshold", "algorithm.cispo_floor", ""},
		{"loss_fn_config.clip_high_threshold", "algorithm.cispo_cap", ""},
	}
	for _, r := range slices.Concat(ppo, cispo) {
		if s.lossName() == "ppo" && slices.Contains(ppo, r) || s.lossName() == "cispo" && slices.Contains(cispo, r) {
			s.adopt(r)
		} else {
			s.idle = append(s.idle, r.theirs)
		}
	}
	seconds := s.firstOf("saver.freq_secs", "recover.freq_secs")
	s.adopt(rename{seconds, "trainer.save_interval", ""})
	s.textcraftOptions()
}

// firstOf returns the first of some keys that is set, or else the last. The others get a notice.
func (s *settings) firstOf(keys ...string) string {
	first := slices.IndexFunc(keys, s.filled)
	if first < 0 {
		first = len(keys) - 1
	}
	s.unsupported = append(s.unsupported, keys[first+1:]...)
	return keys[first]
}

// frequency reads the first of the sections' freq_steps and freq_epochs, as [Due] takes it.
func (s *settings) frequency(sections ...string) (every int, key string) {
	var keys []string
	for _, section := range sections {
		keys = append(keys, under(section, "freq_steps freq_epochs")...)
	}
	key = s.firstOf(keys...)
	if s.integer(key, &every, 1); key == sectionOf(key)+".freq_epochs" {
		every *= EachEpoch
	}
	return every, key
}

func (s *settings) finishAReaL(c *Config, dir string) {
	var experiment, trial string
	s.require("experiment_name", "number-search")
	s.require("trial_name", "first")
	s.text("experiment_name", &experiment)
	s.text("trial_name", &trial)
	s.runNames(c, experiment, trial)
	c.Platoon = &Platoon{Folder: filepath.Join(dir, "runs", c.Name)}
	c.Rollout.MaxOpenGroups = cmp.Or(c.Rollout.MaxOpenGroups, c.Data.BatchSize)
	if key := "actor.optimizer.warmup_steps_proportion"; !s.yields(key, "trainer.warmup_steps") {
		c.Trainer.WarmupSteps = 0
		s.number(key, &c.Platoon.WarmupShare, belowOne())
	}
	s.arealSampling(&c.Rollout)
	every, key := s.frequency("saver", "recover")
	s.setSaveStep(c, every, key)
	every, _ = s.frequency("evaluator")
	addEval(c, Eval{Step: every}, 1)

	var usesLoRA bool
	if s.flag("actor.use_lora", &usesLoRA); usesLoRA {
		s.notice("actor.use_lora", "is true, and training here is always LoRA")
	} else {
		s.notice("trainer.learning_rate", "is %g in a file for training all weights, but training here is LoRA, of rank %d, "+
			"which usually needs about ten times a full-weight learning rate; it is used as written", c.Trainer.LearningRate, c.Model.Rank)
	}
	if c.Algorithm.KLPenalty > 0 && s.names["algorithm.kl_penalty_coef"] != "" {
		s.notice("algorithm.kl_penalty_coef", "weighs a KL term of the loss here, where AReaL takes it from the reward")
	}
}

// arealSampling takes gconfig.max_new_tokens as a ceiling only, since Platoon's agent asks for its own length.
func (s *settings) arealSampling(r *Rollout) {
	const key = "gconfig.max_new_tokens"
	ceiling := r.MaxTokens
	switch s.integer(key, &ceiling, 1); {
	case s.filled("rollout.max_tokens") && s.entries["rollout.max_tokens"].turn >= s.entries[key].turn:
		s.idle = append(s.idle, key)
	case ceiling > r.MaxTokens:
		s.notice(key, "is %d, but a turn has at most %d tokens: set rollout.max_tokens for more", ceiling, r.MaxTokens)
	default:
		r.MaxTokens = ceiling
	}
	var greedy bool
	if s.flag("gconfig.greedy", &greedy); greedy {
		r.Temperature = 0
	}
}
