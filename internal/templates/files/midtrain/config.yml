# Continued pretraining: the model learns every token of each row's text.
# These rows are the log of an invented lighthouse.
dataset_type: midtrain

data:
  train_file: train.jsonl
  val_split: 0.1 # held out; its loss is shown before and after training
  batch_size: 6

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

trainer:
  num_epochs: 1
  learning_rate: 1e-3
  schedule: cosine
  warmup_steps: 2
