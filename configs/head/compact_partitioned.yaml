# Learned landmarks in each leaf of a k-means tree.
model:
  head:
    class_path: nystrom.heads.PartitionedHead
    init_args:
      parts: 8
      expert:
        class_path: nystrom.heads.LinearHead
        init_args:
          features:
            class_path: nystrom.features.Nystrom
            init_args:
              kernel:
                class_path: nystrom.kernels.Gaussian
              max_landmarks: 16
              landmarks:
                class_path: nystrom.landmarks.KMeans
              learn_landmarks: true
              whitening: none
          refinement:
            class_path: nystrom.solvers.Refinement
