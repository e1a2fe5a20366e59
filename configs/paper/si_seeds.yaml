# Si et al.: learned seeds against unlearned ones.
model:
  backbone:
    class_path: nystrom.backbones.Identity
trainer:
  max_epochs: 0
compare:
  title: Si et al., learning the seeds
  seeds: 3
  sizes: [2, 4, 8]
  approximation: true
  plots: [size]
  size_name: Seeds
  heads:
    random seeds:
      configs: [head/fast_nys_haar]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Gaussian, init_args: {scale: 1.0}}
        model.head.features.seeding: random
        model.head.solver.alpha: 0.1
    kmeans seeds:
      configs: [head/fast_nys_haar]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Gaussian, init_args: {scale: 1.0}}
        model.head.features.seeding: kmeans
        model.head.solver.alpha: 0.1
    learned seeds:
      configs: [head/fast_nys_haar]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Gaussian, init_args: {scale: 1.0}}
        model.head.features.seeding: learned
        model.head.solver.alpha: 0.1
