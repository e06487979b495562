# GRPO on a generated task: of three people, give the age of the one asked about.
# Train with `lockstep run`.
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
  max_steps: 30
  learning_rate: 2e-4 # much more, and the model may settle on one place in the list before it has learned to read the name
