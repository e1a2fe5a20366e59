# Fully connected ReLU layers, one for each width.
model:
  head:
    class_path: nystrom.heads.LinearHead
    init_args:
      features:
        class_path: nystrom.features.Dense
        init_args:
          widths: [1024]
