# A stand-in for paper/giffon_recipe on a small machine: a thirtieth of the steps, at a hundred times the rate.
model:
  learning_rate: 1.0e-2
  schedule: constant
  patience: 1000
data:
  batch_size: 128
trainer:
  max_steps: 1000
