# Local Deep Kernel Learning: a tree of gated linear models.
model:
  head:
    class_path: nystrom.heads.LocalDeepKernel
    init_args:
      depth: 4
