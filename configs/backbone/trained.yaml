# The backbone of an earlier fit, frozen. Name it by file or run id.
model:
  backbone:
    class_path: nystrom.backbones.Trained
    init_args:
      checkpoint: latest
