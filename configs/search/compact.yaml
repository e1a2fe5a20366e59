# Small, fast heads with learned landmarks; best with --against size or --against time.
config:
  choices: [head/compact]
model.head.features.max_landmarks:
  low: 4
  high: 256
  log: true
model.head.features.kernel.scale:
  low: 0.25
  high: 4.0
  log: true
model.head.refinement.learning_rate:
  low: 0.01
  high: 0.1
  log: true
