# How Giffon et al. train every head: Adam at a constant 1e-4 from a random start. The paper gives no batch size or
# length. With few landmarks, a tenth of these steps leaves the head near chance.
model:
  learning_rate: 1.0e-4
  schedule: constant
  patience: 1000
data:
  batch_size: 128
trainer:
  max_steps: 30000
