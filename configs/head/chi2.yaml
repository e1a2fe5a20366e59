# Adaptive Nyström with the exponential chi2 kernel, for inputs that are never negative.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Nystrom
        init_args:
          kernel:
            class_path: nystrom.kernels.Chi2
          max_landmarks: 512
          adaptive: true
          whitening: cholesky
      solver:
        class_path: nystrom.solvers.Ridge
