# Fashion-MNIST, read from data.root or downloaded there.
data:
  name: fashion_mnist
