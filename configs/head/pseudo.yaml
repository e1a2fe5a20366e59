# A few k-means landmarks, and products of their kernel values as pseudo landmarks.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.PseudoLandmarks
        init_args:
          kernel:
            class_path: nystrom.kernels.Gaussian
          rule: product
      solver:
        class_path: nystrom.solvers.Ridge
