# A frozen timm model, by name or from a folder.
model:
  backbone:
    class_path: nystrom.backbones.Timm
    init_args:
      name: resnet18.a1_in1k
