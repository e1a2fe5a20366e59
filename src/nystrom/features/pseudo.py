"""Pseudo landmarks, after Hsieh, Si and Dhillon (2014)."""

from typing import Literal

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice, check_count
from nystrom.core.folding import frozen_copy
from nystrom.examples import Examples
from nystrom.features.base import FeatureMap
from nystrom.features.whitened import check_landmark_memory
from nystrom.kernels import Gaussian, Kernel
from nystrom.landmarks import KMeans, Landmarks
from nystrom.ops.linalg import with_jitter

#: ``W`` is fitted to the kernel matrix of a sample of at least this many rows, which is held whole.
BLOCK_ROWS = 2048
#: Products of kernel values are nearly collinear. Directions below this fraction of the largest are damped in ``C⁺``.
DAMPING = 1e-4


class PseudoLandmarks(FeatureMap):
    """A few real kernel values ``c`` and cheap columns made from them, with ``W = (C⁺ G C⁺ᵀ)^(1/2)`` on a sample.

    Args:
        kernel: The kernel; Gaussian if left out.
        max_landmarks: The number of real landmarks, where there are that many rows.
        n_pseudo: The number of added columns, where there are that many pairs or rows.
        rule: "product" appends ``c_a c_b`` for sampled pairs. "triangle" appends the Gaussian kernel at
            ``max_j |‖x - u_j‖ - ‖v - u_j‖|``, a lower bound on the distance to a further row ``v``.
        landmarks: How the real ones are chosen; k-means if left out.
    """

    points: Tensor
    recipes: Tensor
    mixing: Tensor
    first_slot = "points"
    input_like_slots = ("points",)
    size_setting = "max_landmarks"

    def __init__(
        self,
        kernel: Kernel | None = None,
        max_landmarks: int = 32,
        n_pseudo: int = 256,
        rule: Literal["product", "triangle"] = "product",
        landmarks: Landmarks | None = None,
    ) -> None:
        super().__init__()
        check_count("max_landmarks", max_landmarks)
        check_count("n_pseudo", n_pseudo)
        check_choice("rule", rule, ["product", "triangle"])
        self.kernel, self.landmarks = kernel or Gaussian(), landmarks or KMeans()
        if rule == "triangle" and not isinstance(self.kernel, Gaussian):
            raise InputError("The triangle rule bounds Euclidean distances. Use a Gaussian kernel or the product rule.")
        if not self.kernel.positive_definite:
            raise InputError("Pseudo landmarks need a positive definite kernel. Choose another form of chi2.")
        self.max_landmarks, self.n_pseudo, self.rule = max_landmarks, n_pseudo, rule
        # A recipe is a pair of landmarks to multiply, or a pseudo landmark's distances to the real ones.
        for name in ("points", "recipes", "mixing"):
            self.slot(name)

    def create(self, data: Examples) -> None:
        check_landmark_memory(self.max_landmarks + self.n_pseudo)
        data = data.mapped(lambda x: x.flatten(1))
        self.kernel.initialize(data)
        self.fill("points", self.landmarks.choose(data, min(self.max_landmarks, data.n_candidates), self.kernel)[0])
        if self.rule == "product":
            pairs = torch.triu_indices(len(self.points), len(self.points)).T
            chosen = torch.randperm(len(pairs), generator=data.generator())[: self.n_pseudo]
            self.fill("recipes", pairs[chosen].to(self.points.device))
        else:
            self.fill("recipes", self._distances(data.reseeded("pseudo landmarks").sample(self.n_pseudo)))
        self.whiten(data)

    @property
    def width(self) -> int:
        return len(self.points) + len(self.recipes)

    def _distances(self, x: Tensor) -> Tensor:
        squared = self.kernel.distances(self.kernel.transform(x), self.kernel.transform(self.points))  # type: ignore[operator]
        return squared.clamp(min=1e-12).sqrt()

    def columns(self, x: Tensor) -> Tensor:
        x = x.flatten(1).to(self.points.dtype)
        if self.rule == "product":
            real = self.kernel(x, self.points)
            return torch.cat([real, real[:, self.recipes[:, 0]] * real[:, self.recipes[:, 1]]], 1)
        distances = self._distances(x)
        bounds = (distances[:, None] - self.recipes).abs().amax(2)
        return (torch.cat([distances, bounds], 1).square() * -self.kernel.gamma).exp()  # type: ignore[operator]

    def whiten(self, data: Examples) -> None:
        block = data.sample(max(BLOCK_ROWS, 2 * self.width)).flatten(1)
        left, singular, right = torch.linalg.svd(self.columns(block).double(), full_matrices=False)
        damped = (singular.square() + (DAMPING * singular[0]).square()).clamp(min=1e-100)
        inverse = (right.T * singular / damped) @ left.T
        core = inverse @ self.kernel(block.double(), block.double()) @ inverse.T
        # A jitter for single precision would meet the columns' largest direction, and outweigh the kernel itself.
        values, vectors = torch.linalg.eigh(with_jitter(core, torch.float64))
        self.fill("mixing", ((vectors * values.clamp(min=1e-10 * values[-1]).sqrt()) @ vectors.T).to(block))

    def project(self, columns: Tensor) -> Tensor:
        return columns @ self.mixing.to(columns.dtype)

    def pull_back(self, weight: Tensor) -> Tensor:
        return self.mixing.to(weight.dtype) @ weight

    def penalty(self) -> Tensor:
        inverse = torch.linalg.inv(self.mixing.double())
        return inverse.T @ inverse

    def prepare_tracing(self) -> None:
        if self.points.numel():
            self.kernel.prepare_tracing(self.kernel.transform(self.points))

    def without_mixing(self) -> FeatureMap:
        return frozen_copy(self, self.mixing)

    def kernels(self) -> list[Kernel]:
        return [] if self.kernel.normalize is None and self.rule == "triangle" else [self.kernel]
