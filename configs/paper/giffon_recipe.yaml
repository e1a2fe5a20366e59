# How Giffon et al. train every head: Adam at a constant 1e-4 from a random start. The paper gives no batch size or
# length. To try a longer run, copy an experiment and raise trainer.max_steps in its heads.
model:
  learning_rate: 1.0e-4
  schedule: constant
  patience: 1000
data:
  batch_size: 128
trainer:
  max_steps: 3000
