# The first stage: solved conversations teach the form of a call and of an answer.
# They all have the same wording and a shop with one item. The rest is left to GRPO, in config.yml.
project_name: warmup
dataset_type: sft

data:
  train_file: warmup.jsonl
  batch_size: 4

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

trainer:
  num_epochs: 1
  learning_rate: 1e-3
  schedule: linear
