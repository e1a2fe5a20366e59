# Frozen DINOv2. Any vision model of Hugging Face, or a folder with one, can be named instead.
model:
  backbone:
    class_path: nystrom.backbones.HuggingFace
    init_args:
      name: facebook/dinov2-small
