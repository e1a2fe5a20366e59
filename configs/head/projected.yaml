# Learned landmarks under a learned projection: the most accuracy for each stored number.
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
              scale: 8.0
              metric:
                class_path: nystrom.kernels.Projection
                init_args:
                  dimensions: 22
          max_landmarks: 240
          landmarks:
            class_path: nystrom.landmarks.KMeans
          learn_landmarks: true
          whitening: none
      refinement:
        class_path: nystrom.solvers.Refinement
        init_args: {steps: 10000, weight_decay: 0.1, noise_factor: 1.75}
