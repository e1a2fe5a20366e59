# KNys: Nyström on k-means centres.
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
            class_path: nystrom.landmarks.KMeans
          max_landmarks: 512
      solver:
        class_path: nystrom.solvers.Ridge
