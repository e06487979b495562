# On-policy distillation: the student answers each prompt, and is moved towards the probabilities that
# the teacher gives to those very tokens. Training never reads the rows' answers or rewards. They are
# there so that you can see what it did for accuracy:
#
#   lockstep eval -m NAME dataset_type=rl
dataset_type: distill

data:
  train_file: train.jsonl
  eval_file: eval.jsonl # its KL to the teacher is shown before and after training
  batch_size: 8
  group_size: 8

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

teacher:
  path: HuggingFaceTB/SmolLM2-360M-Instruct # it must have the student's tokenizer

rollout:
  max_tokens: 16

trainer:
  max_steps: 30
  learning_rate: 5e-4
  schedule: linear
