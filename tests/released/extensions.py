"""Classes as a user wrote them against the first release. They must keep working as they stand."""

from typing import ClassVar

import torch

from nystrom.backbones import Backbone
from nystrom.features import FeatureMap
from nystrom.heads import Head
from nystrom.kernels import Kernel
from nystrom.landmarks import Landmarks


class Squares(FeatureMap):
    """The centred inputs and their squares."""

    def __init__(self) -> None:
        super().__init__()
        self.slot("mean")

    def create(self, data) -> None:
        self.fill("mean", data.sample(1000).flatten(1).mean(0))

    @property
    def width(self) -> int:
        return 2 * len(self.mean)

    def columns(self, x):
        x = x.flatten(1) - self.mean
        return torch.cat([x, x.square()], 1)


class LeastSquares(Head):
    """A linear head that starts at least squares, and has its own loss."""

    #: The value of ``classes`` in each call of the loss.
    calls: ClassVar[list[bool]] = []

    def __init__(self, smoothing: float = 0.1) -> None:
        super().__init__()
        self.smoothing = smoothing
        self.slot("mean")
        self.slot("weight", learned=True)
        self.slot("bias", learned=True)

    def create(self, data) -> None:
        self.fill("mean", data.sample(1000).mean(0))
        x, targets = data.read(data.rows) - self.mean, data.dense_targets()
        self.fill("weight", torch.linalg.lstsq(x, targets).solution)
        self.fill("bias", targets.mean(0).reshape(data.n_outputs))
        if data.n_classes is not None:
            self.calibrate(data.validation or data)

    def scores(self, x):
        return (x - self.mean) @ self.weight + self.bias

    def criterion(self, scores, targets, weights, *, classes):
        self.calls.append(classes)
        if not classes:
            return super().criterion(scores, targets, weights, classes=classes)
        losses = torch.nn.functional.cross_entropy(scores, targets, reduction="none", label_smoothing=self.smoothing)
        return (losses * weights).mean()


class Cauchy(Kernel):
    """``1 / (1 + ‖x - z‖² / width)``."""

    def __init__(self, width: float = 1.0, normalize: bool = False) -> None:
        super().__init__(normalize)
        self.width = width

    def evaluate(self, x, z):
        return 1 / (1 + (x[..., :, None, :] - z[..., None, :, :]).square().sum(-1) / self.width)


class FirstRows(Landmarks):
    """The first training rows, in the order of the file."""

    def choose(self, data, count, kernel):
        rows = data.rows.sort().values[:count]
        return data.read(rows), rows


class Waves(Backbone):
    """A table's columns beside their cosines."""

    def __init__(self) -> None:
        super().__init__()
        self.slot("frequency")

    def initialize(self, native):
        if native is not None:
            raise TypeError(f"Waves takes a table, for which native is None, but it is {native!r}.")
        self.fill("frequency", torch.tensor(1.5))
        return self

    def forward(self, x):
        return torch.cat([x, (self.frequency * x).cos()], 1)
