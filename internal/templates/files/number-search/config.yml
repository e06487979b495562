# An agent that writes Python: find a hidden number from hints that a guess is too low or too high.
# The environment makes its own tasks. The model's code runs in a sandbox; env.actions=tools needs none.
# `lockstep run` works as it is, but this small model earns no reward until it is shown how to reply.
# To see it learn, give a stronger one with --model, or warm it up:
#
#   lockstep run --config warmup.yml
#   lockstep run model.path=warmup
env:
  name: number-search
  options:
    low: 0
    high: 15
    max_steps: 3 # one guess each
    train_tasks: 390
    eval_tasks: 200 # scored before and after training

data:
  batch_size: 8
  group_size: 8

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

algorithm:
  kl_penalty_coef: 0

rollout:
  max_tokens: 24 # a turn
  max_context_window: 768 # the whole conversation

trainer:
  max_steps: 32
  learning_rate: 3e-4
  schedule: linear
