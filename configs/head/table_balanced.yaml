# The default for tables: boosted trees, blended with a learned kernel that has as few landmarks as the data need.
model:
  head:
    class_path: nystrom.heads.RobustHead
    init_args:
      head:
        class_path: nystrom.heads.TableHead
        init_args:
          members:
            - class_path: nystrom.heads.BoostedTreesHead
            - class_path: nystrom.heads.GrowingHead
          # Small tables may get a second kernel, which is learned from smaller neighbourhoods.
          spare_members:
            - class_path: nystrom.heads.GrowingHead
              init_args: {steps: 80, batches: 4, batch_size: 128, anchors: 1, left_out_share: 0.7, projections: 0}
