# LeNet, trained with the head.
model:
  backbone:
    class_path: nystrom.backbones.LeNet
