# Deep Fried: stacks of Fastfood whose diagonals are trained.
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
          adaptive: true
      solver:
        class_path: nystrom.solvers.Ridge
