# An agent with search tools: name the files that a described change touched. The reward is their F1.
# The tasks are about a small generated repository, unless env.options.repo names one of yours.
# This small model shows the loop but seldom earns a reward, so give a stronger one with --model.
env:
  name: codegrep
  max_steps: 4
  options:
    max_tasks: 40 # a fifth are held out, and scored before and after training
    # repo: ../my-project # each commit of its git history is a task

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
  max_tool_response: 256
  max_context_window: 3072 # the whole conversation

trainer:
  max_steps: 4
  learning_rate: 1e-4
