# The bank of five bandwidths in Figure 3 of Giffon et al.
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
                kernel: {class_path: nystrom.kernels.Gaussian, init_args: {spread: distance, scale: 0.01}}
                max_landmarks: 8
                adaptive: true
                whitening: random
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel: {class_path: nystrom.kernels.Gaussian, init_args: {spread: distance, scale: 0.1}}
                max_landmarks: 8
                adaptive: true
                whitening: random
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel: {class_path: nystrom.kernels.Gaussian, init_args: {spread: distance, scale: 1.0}}
                max_landmarks: 8
                adaptive: true
                whitening: random
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel: {class_path: nystrom.kernels.Gaussian, init_args: {spread: distance, scale: 10.0}}
                max_landmarks: 8
                adaptive: true
                whitening: random
            - class_path: nystrom.features.Nystrom
              init_args:
                kernel: {class_path: nystrom.kernels.Gaussian, init_args: {spread: distance, scale: 100.0}}
                max_landmarks: 8
                adaptive: true
                whitening: random
