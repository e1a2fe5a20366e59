# Fast-Nys with the Hadamard transform and learned seeds.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.FastNystrom
        init_args:
          kernel:
            class_path: nystrom.kernels.Gaussian
          transform: hadamard
          seeds: 4
          rows: 256
      solver:
        class_path: nystrom.solvers.Ridge
