# A word game, written in environment.py. The model answers in plain text, so no sandbox is needed.
env:
  name: environment.py:Unscramble
  options:
    tries: 2

data:
  batch_size: 4
  group_size: 4

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

rollout:
  max_tokens: 12 # a turn
  max_context_window: 256 # the whole conversation

trainer:
  max_steps: 4
  learning_rate: 3e-4
