"""A backbone and a data module as a Lightning user writes them, with no thought of this package."""

import json

import lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

OWN = ["--model.backbone", f"{__name__}.Net", "--allow_import", __name__]
OWN_DATA = ["--data", json.dumps({"class_path": f"{__name__}.Halves", "init_args": {"count": 300}})]


def noisy_halves(count, seed=0):
    """Rows whose first column decides the class, but for a fifth of them."""
    generator = torch.Generator().manual_seed(seed)
    x = torch.randn(count, 6, generator=generator)
    return x, ((x[:, 0] > 0) ^ (torch.rand(count, generator=generator) < 0.2)).long()


def loader(count, seed=0, **options):
    return DataLoader(TensorDataset(*noisy_halves(count, seed)), batch_size=50, **options)


class Net(nn.Module):
    def __init__(self, width: int = 16) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(6, width), nn.BatchNorm1d(width))
        self.activation = torch.tanh

    def forward(self, x):
        return self.activation(self.layers(x))


class Halves(lightning.LightningDataModule):
    def __init__(self, count: int = 400) -> None:
        super().__init__()
        self.count = count

    def setup(self, stage):
        self.sizes = self.count, 201, 151

    def train_dataloader(self):
        return loader(self.sizes[0], shuffle=True)

    def val_dataloader(self):
        return loader(self.sizes[1], seed=1)

    def test_dataloader(self):
        return loader(self.sizes[2], seed=2)

    def predict_dataloader(self):
        return DataLoader(noisy_halves(13)[0], batch_size=5)
