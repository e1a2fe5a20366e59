# The head sees the inputs themselves.
model:
  backbone:
    class_path: nystrom.backbones.Identity
