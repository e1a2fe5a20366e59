"""A Nyström head on your own backbone and DataLoader, under your own Lightning Trainer."""

import lightning
import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import nystrom
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.kernels import Gaussian
from nystrom.solvers import Ridge
from nystrom.training import KernelModule

lightning.seed_everything(0)
digits = load_digits()
order = torch.randperm(len(digits.target))
images = torch.tensor(digits.images, dtype=torch.float32)[order, None] / 16
labels = torch.tensor(digits.target)[order]
train = DataLoader(TensorDataset(images[:1200], labels[:1200]), batch_size=64, shuffle=True)
validation = DataLoader(TensorDataset(images[1200:1400], labels[1200:1400]), batch_size=64)

backbone = nn.Sequential(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten())
head = LinearHead(Nystrom(Gaussian(), n_landmarks=64, adaptive=True), Ridge())

module = KernelModule(backbone=backbone, head=head)
trainer = lightning.Trainer(max_epochs=8, logger=False, enable_checkpointing=False, enable_progress_bar=False)
trainer.fit(module, train, validation)
trainer.save_checkpoint("digits.ckpt")

model = nystrom.load("digits.ckpt")
print(f"Accuracy on the test images: {model.score((images[1400:], labels[1400:]))['accuracy']:.1%}")
print(model.predict(images[1400:1403], coverage=0.9).to_string())
