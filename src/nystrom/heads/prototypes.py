"""Nearest class mean."""

import torch
from torch import Tensor

from nystrom.examples import Examples
from nystrom.features import Plain
from nystrom.heads.base import Head
from nystrom.solvers.out_of_fold import OutOfFold, predict_validation_or_in_sample
from nystrom.tasks import Classification


class Prototypes(Head):
    """Scores each class by its mean: the cosine to it on normalised rows, and otherwise the distance.

    Args:
        normalize: Centre the rows and scale them to unit length. None does so from 64 columns up.
    """

    origin: Tensor
    weight: Tensor
    bias: Tensor
    tasks = (Classification,)
    input_like_slots = ("origin",)

    def __init__(self, normalize: bool | None = None) -> None:
        super().__init__()
        self.features = Plain(normalize)
        self.slot("origin")
        self.slot("weight", learned=True)
        self.slot("bias", learned=True)

    def fit_scores(self, data: Examples, keep_metric: bool = False) -> OutOfFold:
        self.features.create(data)
        cosine = self.features.sphere.active
        self.fill("origin", self.features.columns(data.sample(512)).mean(0) * (not cosine))
        sums = data.first.new_zeros(data.width + 1, data.n_outputs, dtype=torch.float64)
        for positions, x in data.chunks(sharded=True):
            members = data.dense_targets(positions) * data.dense_weights(positions)[:, None]
            sums += torch.cat([(self.features.columns(x) - self.origin).T @ members, members.sum(0, keepdim=True)])
        sums = data.world.sum(sums)
        means = (sums[:-1] / sums[-1].clamp(min=1e-12)).to(data.first)
        self.fill("weight", torch.nn.functional.normalize(means, dim=0) if cosine else means)
        bias = -means.square().sum(0) / 2 * (not cosine)
        # A class with no rows, as in a leaf of a partition, must never win.
        self.fill("bias", torch.where(sums[-1] > 0, bias, 100 * bias.min() - 2))
        return predict_validation_or_in_sample(self.scores, data)

    def scores(self, x: Tensor) -> Tensor:
        return (self.features.columns(x) - self.origin) @ self.weight + self.bias
