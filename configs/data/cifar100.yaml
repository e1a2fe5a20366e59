# CIFAR-100, read from data.root or downloaded there.
data:
  name: cifar100
