# An optional first stage: the games of a clumsy scripted player teach the form of a reply, and to follow a hint.
# They are played on the training tasks of config.yml. Where to guess is left to GRPO.
project_name: warmup
dataset_type: sft

data:
  train_file: warmup.jsonl
  batch_size: 4

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

trainer:
  num_epochs: 2
  learning_rate: 1e-3
  schedule: linear
