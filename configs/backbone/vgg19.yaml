# VGG19 with batch norm, trained with the head.
model:
  backbone:
    class_path: nystrom.backbones.VGG19
