# An agent that writes Python: look up recipes, and craft an item from what is in stock.
# The environment makes its own recipes and tasks. The model's code runs in a sandbox; env.actions=tools needs none.
# This small model shows the loop but seldom earns a reward, so give a stronger one with --model.
env:
  name: textcraft
  max_steps: 4
  reasoning: false
  options:
    train_difficulties: [trivial] # one craft; or easy, medium, hard, extreme, which need more steps
    eval_difficulties: [trivial]
    train_tasks: 64
    eval_tasks: 8 # scored before and after training
    recursive: false # true offers launch_subagent

data:
  batch_size: 2
  group_size: 4

model:
  path: HuggingFaceTB/SmolLM2-135M-Instruct
  qlora_rank: 16

algorithm:
  kl_penalty_coef: 0

rollout:
  max_tokens: 64 # a turn
  max_context_window: 2048 # the whole conversation

trainer:
  max_steps: 4
  learning_rate: 1e-4
