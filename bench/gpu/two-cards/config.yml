project_name: tiny
dataset_type: rl
data: {batch_size: 2, group_size: 8}
model: {path: model, qlora_rank: 4}
rollout: {max_tokens: 8}
trainer: {max_steps: 1, learning_rate: 0.01}
engine: {device: cuda, memory: 512MiB}
