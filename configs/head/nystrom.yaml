# Nyström features with the fixed W = K^(-1/2).
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Nystrom
        init_args:
          kernel:
            class_path: nystrom.kernels.Gaussian
            init_args:
              normalize: null
          max_landmarks: 1024
      solver:
        class_path: nystrom.solvers.Ridge
