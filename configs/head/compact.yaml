# Few landmarks, trained together with their bandwidths: the smallest and fastest model.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Nystrom
        init_args:
          kernel:
            class_path: nystrom.kernels.Gaussian
          max_landmarks: 128
          landmarks:
            class_path: nystrom.landmarks.KMeans
          learn_landmarks: true
          whitening: none
      refinement:
        class_path: nystrom.solvers.Refinement
