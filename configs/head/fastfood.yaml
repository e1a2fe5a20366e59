# Fastfood: random features from Hadamard transforms.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Fastfood
        init_args:
          kernel:
            class_path: nystrom.kernels.Gaussian
            init_args:
              normalize: null
      solver:
        class_path: nystrom.solvers.Ridge
