# A bank of Gaussian bandwidths, in place of a search for one.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Concat
        init_args:
          maps:
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel:
                  class_path: nystrom.kernels.Gaussian
                  init_args:
                    normalize: null
                    scale: 0.25
                max_landmarks: 256
                adaptive: true
                whitening: cholesky
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel:
                  class_path: nystrom.kernels.Gaussian
                  init_args:
                    normalize: null
                    scale: 1.0
                max_landmarks: 256
                adaptive: true
                whitening: cholesky
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel:
                  class_path: nystrom.kernels.Gaussian
                  init_args:
                    normalize: null
                    scale: 4.0
                max_landmarks: 256
                adaptive: true
                whitening: cholesky
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel:
                  class_path: nystrom.kernels.Gaussian
                  init_args:
                    normalize: null
                    scale: 16.0
                max_landmarks: 256
                adaptive: true
                whitening: cholesky
      solver:
        class_path: nystrom.solvers.Ridge
