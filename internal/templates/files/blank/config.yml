# Put your rows in train.jsonl, then try `lockstep check` and `lockstep run`.
dataset_type: rl # or sft, to learn from assistant messages

data:
  train_file: train.jsonl
  batch_size: 1 # prompts a step: raise it once there are more rows
  group_size: 8 # replies sampled for each prompt

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct # a Hugging Face name or a folder
  qlora_rank: 16

rollout:
  max_tokens: 64

trainer:
  num_epochs: 1
  learning_rate: 1e-4
