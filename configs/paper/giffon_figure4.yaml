# Giffon et al., Figure 4 (CIFAR-10): the test rows in the plane of two landmarks.
compare:
  title: Giffon et al., Figure 4
  seeds: 1
  sizes: [2]
  maps: true
  plots: []
  heads:
    linear:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Linear}
    chi2:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Chi2, init_args: {form: negative}}
    learned landmarks: head/compact
