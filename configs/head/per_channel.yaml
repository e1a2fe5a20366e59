# One kernel and one W for each feature map, or for each column of a flat row.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Nystrom
        init_args:
          kernel:
            class_path: nystrom.kernels.Gaussian
          max_landmarks: 8
          per_channel: true
          adaptive: true
          whitening: cholesky
      solver:
        class_path: nystrom.solvers.Ridge
