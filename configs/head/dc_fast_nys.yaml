# DC-Fast-Nys: a k-means tree with Fast-Nys and a linear SVM in each leaf.
model:
  head:
    class_path: nystrom.heads.PartitionedHead
    init_args:
      parts: 16
      expert:
        class_path: nystrom.heads.LinearHead
        init_args:
          features:
            class_path: nystrom.features.FastNystrom
            init_args:
              kernel:
                class_path: nystrom.kernels.Gaussian
              seeds: 8
              rows: 32
          solver:
            class_path: nystrom.solvers.SVM
