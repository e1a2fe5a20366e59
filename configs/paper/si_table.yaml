# Si et al.: seven methods on binary tasks. Stack paper/si_letter, paper/si_usps or paper/si_webspam on it, or give a9a.
model:
  backbone:
    class_path: nystrom.backbones.Identity
trainer:
  max_epochs: 0
compare:
  title: Si et al., fast prediction
  seeds: 3
  plots: [predict_microseconds, stored_numbers]
  heads:
    DC-Fast-Nys: head/dc_fast_nys
    DC-Pred++: head/dc_pred
    LDKL: head/ldkl
    KNys:
      configs: [head/kmeans_nystrom]
      set:
        model.head.solver: {class_path: nystrom.solvers.SVM}
        model.head.features.max_landmarks: 256
    RKS:
      configs: [head/rks]
      set:
        model.head.solver: {class_path: nystrom.solvers.SVM}
        model.head.features.n_directions: 256
    Fastfood:
      configs: [head/fastfood]
      set:
        model.head.solver: {class_path: nystrom.solvers.SVM}
    linear SVM:
      configs: [head/linear]
      set:
        model.head.solver: {class_path: nystrom.solvers.SVM}
        model.head.features.normalize: false
    learned landmarks: head/compact
    our default:
      configs: [head/adaptive_nystrom]
      set:
        trainer.max_epochs: null
