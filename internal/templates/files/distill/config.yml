# On-policy distillation: the student answers each prompt, and is moved towards the probabilities that
# the teacher gives to those very tokens. The rows need no answers and no rewards.
dataset_type: distill

data:
  train_file: train.jsonl
  val_split: 0.2 # held out; their KL to the teacher is shown before and after training
  batch_size: 4
  group_size: 2

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

teacher:
  path: HuggingFaceTB/SmolLM2-360M-Instruct # it must have the student's tokenizer

rollout:
  max_tokens: 48

trainer:
  num_epochs: 2
  learning_rate: 5e-4
  schedule: linear
