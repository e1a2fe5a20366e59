# Around head/table: how its two members learn, and how far their scales may stray.
config:
  choices: [head/table]
model.head.head.members.0.learning.steps: {low: 40, high: 200, log: true}
model.head.head.members.0.learning.learning_rate: {low: 0.03, high: 0.3, log: true}
model.head.head.members.0.kernel.kernels.0.metric.rotate: [true, false]
model.head.head.members.0.kernel.kernels.1.metric.ramps: {low: 4, high: 48, log: true}
model.head.head.members.0.kernel.kernels.1.metric.prior: {low: 0.2, high: 3.0, log: true}
model.head.head.members.1.learning.steps: {low: 40, high: 200, log: true}
model.head.head.members.1.kernel.kernels.2.metric.ramps: {low: 4, high: 48, log: true}
model.head.head.members.1.kernel.kernels.2.metric.prior: {low: 0.2, high: 3.0, log: true}
model.head.head.members.1.square_root: [true, false]
model.head.head.weights:
  choices:
    equal: [1.0, 1.0]
    local: [3.0, 1.0]
    global: [1.0, 3.0]
