# SVHN, read from data.root or downloaded there.
data:
  name: svhn
