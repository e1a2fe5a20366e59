# DC-Pred++: in each leaf, weighted k-means and pseudo landmarks fitted to an exact kernel machine.
model:
  head:
    class_path: nystrom.heads.PartitionedHead
    init_args:
      parts: 32
      overlap: 2.0
      expert:
        class_path: nystrom.heads.DistilledHead
        init_args:
          student:
            class_path: nystrom.heads.LinearHead
            init_args:
              features:
                class_path: nystrom.features.PseudoLandmarks
                init_args:
                  kernel:
                    class_path: nystrom.kernels.Gaussian
                    init_args:
                      scale: 1.0
                  max_landmarks: 64
                  n_pseudo: 512
              solver:
                class_path: nystrom.solvers.Ridge
          kernel:
            class_path: nystrom.kernels.Gaussian
            init_args:
              scale: 2.0
