# GRPO on single-turn prompts, scored by the functions in rewards.py.
dataset_type: rl

data:
  train_file: train.jsonl
  val_split: 0.2 # held out, and scored before and after training
  batch_size: 4
  group_size: 8

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

algorithm:
  loss_fn: ppo
  kl_penalty_coef: 0.01

rollout:
  max_tokens: 32
  reward_timeout: 10

trainer:
  num_epochs: 2
  learning_rate: 3e-4
