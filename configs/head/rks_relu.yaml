# Random Kitchen Sinks with ReLUs, which approximate the arc-cosine kernel.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.RandomFourier
        init_args:
          kernel:
            class_path: nystrom.kernels.ArcCosine
            init_args:
              normalize: null
          n_directions: 1024
      solver:
        class_path: nystrom.solvers.Ridge
