# GRPO on a generated task with a checkable answer. Train with `lockstep run`.
dataset_type: rl

data:
  train_file: train.jsonl
  eval_file: eval.jsonl # scored before and after training
  batch_size: 8
  group_size: 8

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

algorithm:
  kl_penalty_coef: 0

rollout:
  max_tokens: 16

trainer:
  max_steps: 40
  learning_rate: 3e-4
