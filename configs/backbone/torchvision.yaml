# A frozen torchvision model.
model:
  backbone:
    class_path: nystrom.backbones.Torchvision
    init_args:
      name: resnet18
