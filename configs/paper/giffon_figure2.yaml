# Giffon et al., Figure 2: accuracy against the size of the head. A fixed W cannot take the indefinite -D, so it gets
# the additive chi2.
model:
  # For training the backbone first; the recipe sets its own.
  learning_rate: 1.0e-3
  backbone_learning_rate: 3.0e-3
compare:
  title: Giffon et al., Figure 2
  seeds: 10
  sizes: [2, 4, 8, 16, 32, 64, 128]
  plots: [trained_parameters, stored_numbers]
  heads:
    adaptive linear:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Linear}
    adaptive RBF:
      configs: [head/paper, paper/giffon_recipe]
    adaptive chi2:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Chi2, init_args: {form: negative}}
    fixed linear:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Linear}
        model.head.features.adaptive: false
        model.head.features.whitening: symmetric
    fixed RBF:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.adaptive: false
        model.head.features.whitening: symmetric
    fixed chi2:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Chi2, init_args: {form: additive}}
        model.head.features.adaptive: false
        model.head.features.whitening: symmetric
    dense:
      configs: [head/dense, paper/giffon_recipe]
    wide dense:
      configs: [head/dense, paper/giffon_recipe]
      sizes: [1024]
    Deep Fried:
      configs: [head/deep_fried, paper/giffon_recipe]
      set:
        model.head.solver: null
        model.head.features.kernel.normalize: false
      sizes: [1]
    our default: head/adaptive_nystrom
    projected: head/projected
