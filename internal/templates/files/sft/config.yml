# Supervised fine-tuning: the model learns the assistant's messages in train.jsonl.
# These teach it to turn a sentence into a JSON record.
dataset_type: sft

data:
  train_file: train.jsonl
  batch_size: 4

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

trainer:
  num_epochs: 3
  learning_rate: 5e-4
  schedule: cosine
  warmup_steps: 2
