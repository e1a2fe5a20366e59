# Si et al.: kernel approximation error against time, with a polynomial kernel (a9a).
model:
  backbone:
    class_path: nystrom.backbones.Identity
trainer:
  max_epochs: 0
compare:
  title: Si et al., approximation of a polynomial kernel
  seeds: 3
  approximation: true
  plots: [predict_microseconds, fit_seconds]
  heads:
    Nys:
      configs: [head/nystrom]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Polynomial, init_args: {scale: 1.0}}
        model.head.solver.alpha: 0.1
        model.head.features.whitening: cholesky
      sizes: [10, 40, 160, 640]
    KNys:
      configs: [head/kmeans_nystrom]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Polynomial, init_args: {scale: 1.0}}
        model.head.solver.alpha: 0.1
        model.head.features.whitening: cholesky
      sizes: [10, 40, 160, 640]
    Pseudo:
      configs: [head/pseudo]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Polynomial, init_args: {scale: 1.0}}
        model.head.solver.alpha: 0.1
      sizes: [10, 40]
    Fast-Nys Haar:
      configs: [head/fast_nys_haar]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Polynomial, init_args: {scale: 1.0}}
        model.head.solver.alpha: 0.1
      sizes: [2, 4, 8]
    Fast-Nys Hadamard:
      configs: [head/fast_nys_hadamard]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Polynomial, init_args: {scale: 1.0}}
        model.head.solver.alpha: 0.1
      sizes: [2, 4, 8]
