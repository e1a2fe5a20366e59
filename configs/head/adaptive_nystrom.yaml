# The default: Nyström features whose W is trained, from a closed-form start.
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
          landmarks:
            class_path: nystrom.landmarks.Automatic
          adaptive: true
          whitening: cholesky
      solver:
        class_path: nystrom.solvers.Ridge
