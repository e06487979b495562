dataset_type: rl
data:
  batch_size: 1
model:
  path: unused/model
trainer:
  num_epochs: 1
