# The plain recipe of Giffon et al.: a random W, their bandwidth, no closed form, and Adam at a constant 1e-4.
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
              spread: distance
          max_landmarks: 128
          adaptive: true
          whitening: random
  learning_rate: 0.0001
  schedule: constant
