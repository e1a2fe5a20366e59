# The preset "fast" for tables: few trees, few steps, and at most 256 landmarks.
model:
  head:
    class_path: nystrom.heads.RobustHead
    init_args:
      head:
        class_path: nystrom.heads.TableHead
        init_args:
          members:
            - class_path: nystrom.heads.BoostedTreesHead
              init_args: {rounds: 100, leaves: 16, learning_rate: 0.2, folds: 2}
            - class_path: nystrom.heads.GrowingHead
              init_args: {steps: 30, batches: 4, batch_size: 96, anchors: 1, max_landmarks: 256, all_rows: false}
