# The preset "best" for tables: two kinds of trees and three kernels, each with more steps and landmarks.
model:
  head:
    class_path: nystrom.heads.RobustHead
    init_args:
      head:
        class_path: nystrom.heads.TableHead
        init_args:
          members:
            - class_path: nystrom.heads.BoostedTreesHead
              init_args: {rounds: 1000, learning_rate: 0.05}
            - class_path: nystrom.heads.GrowingHead
              init_args: {steps: 200, batch_size: 512, anchors: 8, max_landmarks: 4096, tolerance: 0.001}
            - class_path: nystrom.heads.BoostedTreesHead
              init_args: {rounds: 1000, random_splits: true}
            - class_path: nystrom.heads.GrowingHead
              init_args: {steps: 200, batch_size: 512, anchors: 8, projections: 0, max_landmarks: 4096, tolerance: 0.001}
            - class_path: nystrom.heads.GrowingHead
              init_args:
                {steps: 200, batches: 4, batch_size: 128, anchors: 1, left_out_share: 0.7, projections: 0,
                 max_landmarks: 4096, tolerance: 0.001}
