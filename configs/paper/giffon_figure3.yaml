# Giffon et al., Figure 3 (CIFAR-10): a bank of Gaussian bandwidths against single ones.
compare:
  title: Giffon et al., Figure 3
  seeds: 10
  plots: [size]
  size_name: γ, in units of the paper's default
  heads:
    single, m = 2:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.n_landmarks: 2
      vary: model.head.features.kernel.scale
      sizes: [0.01, 0.1, 1.0, 10.0, 100.0]
    bank, m = 2:
      configs: [paper/giffon_bank, paper/giffon_recipe]
      set:
        model.head.features.maps.0.n_landmarks: 2
        model.head.features.maps.1.n_landmarks: 2
        model.head.features.maps.2.n_landmarks: 2
        model.head.features.maps.3.n_landmarks: 2
        model.head.features.maps.4.n_landmarks: 2
    our default, m = 2:
      configs: [head/adaptive_nystrom]
      set:
        model.head.features.n_landmarks: 2
    single, m = 4:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.n_landmarks: 4
      vary: model.head.features.kernel.scale
      sizes: [0.01, 0.1, 1.0, 10.0, 100.0]
    bank, m = 4:
      configs: [paper/giffon_bank, paper/giffon_recipe]
      set:
        model.head.features.maps.0.n_landmarks: 4
        model.head.features.maps.1.n_landmarks: 4
        model.head.features.maps.2.n_landmarks: 4
        model.head.features.maps.3.n_landmarks: 4
        model.head.features.maps.4.n_landmarks: 4
    our default, m = 4:
      configs: [head/adaptive_nystrom]
      set:
        model.head.features.n_landmarks: 4
    single, m = 8:
      configs: [head/paper, paper/giffon_recipe]
      set:
        model.head.features.n_landmarks: 8
      vary: model.head.features.kernel.scale
      sizes: [0.01, 0.1, 1.0, 10.0, 100.0]
    bank, m = 8:
      configs: [paper/giffon_bank, paper/giffon_recipe]
      set:
        model.head.features.maps.0.n_landmarks: 8
        model.head.features.maps.1.n_landmarks: 8
        model.head.features.maps.2.n_landmarks: 8
        model.head.features.maps.3.n_landmarks: 8
        model.head.features.maps.4.n_landmarks: 8
    our default, m = 8:
      configs: [head/adaptive_nystrom]
      set:
        model.head.features.n_landmarks: 8
