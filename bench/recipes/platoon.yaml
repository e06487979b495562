# Platoon's own options, for a few steps on a CPU. run.sh adds the model, the addresses and the paths.
train:
  context_window_length: 1024
  batch_size: 2
  max_training_steps: 5
  lora_rank: 8
  optimizer:
    learning_rate: 0.0003
  workflow_config:
    group_size: 8
    rollout_config:
      max_steps: 1
eval:
  strategy: step
  every: 0
checkpoint:
  strategy: step
  every: 2
stats:
  experiment_name: platoon
  trial_name: run
  wandb:
    mode: disabled
