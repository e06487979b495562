# GRPO on GSM8K's word problems. README.md says where they come from.
dataset_type: rl

data:
  train_file: train.jsonl
  eval_file: dev.jsonl # held out from the training split, and scored before and after training
  batch_size: 4
  group_size: 8

model:
  # Small enough for any CPU, but it solves few of these problems. Give a stronger one if you can:
  #   lockstep run --model Qwen/Qwen3-0.6B
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

algorithm:
  kl_penalty_coef: 0

rollout:
  max_tokens: 256
  reasoning_mode: disabled

trainer:
  max_steps: 50
  learning_rate: 1e-4
  save_step: 10
