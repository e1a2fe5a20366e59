# Keys are set in this order. `config` stacks a whole config; `when` makes a key depend on an earlier one.
config:
  choices: [head/adaptive_nystrom, head/nystrom, head/linear]
model.head.features.kernel:
  when: &nystrom
    config: [head/adaptive_nystrom, head/nystrom]
  choices:
    gaussian: {class_path: nystrom.kernels.Gaussian}
    laplacian: {class_path: nystrom.kernels.Laplacian}
    polynomial: {class_path: nystrom.kernels.Polynomial}
    arc_cosine: {class_path: nystrom.kernels.ArcCosine}
model.head.features.kernel.normalize:
  when: *nystrom
  choices: [false, true]
model.head.features.kernel.scale:
  when:
    model.head.features.kernel: [gaussian, laplacian, polynomial]
  low: 0.1
  high: 16.0
  log: true
model.head.features.max_landmarks:
  when: *nystrom
  low: 32
  high: 2048
  log: true
model.head.features.landmarks:
  when: *nystrom
  choices:
    uniform: {class_path: nystrom.landmarks.Uniform}
    kmeans: {class_path: nystrom.landmarks.KMeans, init_args: {rounds: 5}}
    rpcholesky: {class_path: nystrom.landmarks.RPCholesky}
model.head.features.whitening:
  when: *nystrom
  choices: [cholesky]
model.head.solver.alpha:
  low: 1.0e-4
  high: 3.0
  log: true
model.learning_rate:
  when: *nystrom
  low: 1.0e-4
  high: 1.0e-2
  log: true
