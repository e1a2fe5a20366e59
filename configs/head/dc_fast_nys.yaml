# DC-Fast-Nys: a k-means tree with Fast-Nys and a linear SVM in each leaf.
model:
  head:
    class_path: nystrom.heads.PartitionedHead
    init_args:
      parts: 96
      overlap: 2.0
      expert:
        class_path: nystrom.heads.LinearHead
        init_args:
          features:
            class_path: nystrom.features.FastNystrom
            init_args:
              kernel:
                class_path: nystrom.kernels.Gaussian
                init_args:
                  scale: 2.0
              transform: hadamard
              seeds: 16
              rows: 8
          solver:
            class_path: nystrom.solvers.SVM
            init_args:
              alpha: 0.02
