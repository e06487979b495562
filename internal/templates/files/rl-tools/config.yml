# GRPO on a task that needs a tool: say how many of an item a shop has.
# This small model never calls a tool until it is shown how, so train in two stages:
#
#   lockstep run --config warmup.yml
#   lockstep run model.path=warmup
#   lockstep eval data.eval_file=test.jsonl model.path=runs/NAME
dataset_type: rl

data:
  train_file: train.jsonl
  eval_file: dev.jsonl # scored before and after training; keep test.jsonl for the final result
  batch_size: 8
  group_size: 8

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

algorithm:
  kl_penalty_coef: 0

rollout:
  max_turns: 2 # a call, then the answer
  max_tokens: 40 # a turn
  max_context_window: 512 # the whole conversation

trainer:
  max_steps: 16
  learning_rate: 5e-4
  schedule: linear
