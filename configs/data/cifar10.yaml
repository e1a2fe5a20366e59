# CIFAR-10, read from data.root or downloaded there.
data:
  name: cifar10
