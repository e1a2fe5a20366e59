# Si et al.: accuracy against prediction time (MNIST, and CIFAR features).
model:
  backbone:
    class_path: nystrom.backbones.Identity
trainer:
  max_epochs: 0
compare:
  title: Si et al., accuracy against prediction time
  seeds: 3
  plots: [predict_microseconds, stored_numbers]
  heads:
    Nys:
      configs: [head/nystrom]
      set:
        model.head.features.kernel.scale: 1.0
      sizes: [10, 40, 160, 640]
    KNys:
      configs: [head/kmeans_nystrom]
      set:
        model.head.features.kernel.scale: 1.0
      sizes: [10, 40, 160, 640]
    RKS:
      configs: [head/rks]
      set:
        model.head.features.kernel.scale: 1.0
      sizes: [40, 160, 640]
    Fastfood:
      configs: [head/fastfood]
      set:
        model.head.features.kernel.scale: 1.0
      sizes: [1]
    Pseudo:
      configs: [head/pseudo]
      set:
        model.head.features.kernel.scale: 1.0
      sizes: [10, 40]
    Fast-Nys Haar:
      configs: [head/fast_nys_haar]
      set:
        model.head.features.kernel.scale: 1.0
      sizes: [2, 4, 8]
    Fast-Nys Hadamard:
      configs: [head/fast_nys_hadamard]
      set:
        model.head.features.kernel.scale: 1.0
      sizes: [2, 4, 8]
    learned landmarks:
      configs: [head/compact]
      sizes: [16]
