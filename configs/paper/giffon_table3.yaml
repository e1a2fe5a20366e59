# Giffon et al., Table III (CIFAR-100): one kernel for each feature map.
compare:
  title: Giffon et al., Table III
  seeds: 10
  plots: [trained_parameters, stored_numbers]
  heads:
    dense:
      configs: [head/dense, paper/giffon_recipe]
      sizes: [1024]
    Deep Fried:
      configs: [head/deep_fried, paper/giffon_recipe]
      set:
        model.head.solver: null
        model.head.features.kernel.normalize: false
      sizes: [5]
    per channel linear:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Linear}
        model.head.features.per_channel: true
      sizes: [16, 256]
    per channel chi2:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Chi2, init_args: {form: negative}}
        model.head.features.per_channel: true
      sizes: [16]
    our per channel: head/per_channel
    our default: head/adaptive_nystrom
