project_name: sample
dataset_type: rl
data: {batch_size: 2, group_size: 2, val_split: 0.25}
model: {path: model, qlora_rank: 1, lora_targets: [q_proj, down_proj]}
rollout: {max_tokens: 4}
trainer: {max_steps: 2, learning_rate: 0.01}
evals: [{step: 1, pass4: false, pass8: false}]
engine: {device: cpu}
