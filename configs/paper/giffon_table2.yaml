# Giffon et al., Table II: 5, 10 and 20 labels per class, on a backbone that was trained with all labels.
model:
  # For training the backbone first; the recipe sets its own.
  learning_rate: 1.0e-3
  backbone_learning_rate: 3.0e-3
compare:
  title: Giffon et al., Table II
  seeds: 30
  shots: [5, 10, 20]
  plots: [shots]
  heads:
    dense:
      configs: [head/dense, paper/giffon_recipe]
      set:
        trainer.max_steps: 1000
    Deep Fried:
      configs: [head/deep_fried, paper/giffon_recipe]
      set:
        model.head.solver: null
        model.head.features.kernel.normalize: false
        trainer.max_steps: 1000
        model.head.features.stacks: 1
    adaptive linear:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Linear}
        trainer.max_steps: 1000
    adaptive RBF:
      configs: [head/paper, paper/giffon_recipe]
      set:
        trainer.max_steps: 1000
    adaptive chi2:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.kernel: {class_path: nystrom.kernels.Chi2, init_args: {form: negative}}
        trainer.max_steps: 1000
    our default: head/adaptive_nystrom
    ours with the rest unlabelled:
      configs: [head/adaptive_nystrom]
      set:
        data.rest_unlabeled: true
