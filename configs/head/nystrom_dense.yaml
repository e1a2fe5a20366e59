# Fully connected layers after a Nyström layer.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Sequential
        init_args:
          maps:
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel:
                  class_path: nystrom.kernels.Gaussian
                  init_args:
                    normalize: null
                max_landmarks: 256
                adaptive: true
                whitening: cholesky
            - class_path: nystrom.features.Dense
              init_args:
                widths: [256, 256]
