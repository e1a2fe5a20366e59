# Around any preset for tables: the size of its first trees, and how its first kernel is learned.
model.head.head.members.0.leaves: {low: 4, high: 128, log: true}
model.head.head.members.0.learning_rate: {low: 0.03, high: 0.3, log: true}
model.head.head.members.0.random_splits: [false, true]
model.head.head.members.1.steps: {low: 40, high: 300, log: true}
model.head.head.members.1.anchors: {low: 1, high: 16, log: true}
model.head.head.members.1.left_out_share: {low: 0.0, high: 1.0}
model.head.head.members.1.projections: [0, 2, 4, 8]
