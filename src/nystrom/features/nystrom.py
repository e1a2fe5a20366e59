"""The Nyström layer of Giffon et al."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.core.precision import full_precision
from nystrom.examples import Examples
from nystrom.features.base import SOLVABLE_WIDTH, FeatureMap
from nystrom.features.whitened import WhitenedMap, Whitening, check_landmark_memory
from nystrom.kernels import DistanceKernel, Gaussian, Kernel
from nystrom.landmarks import Given, Landmarks, RPCholesky, Uniform


class Nystrom(WhitenedMap):
    """``φ(x) = W k(x, L)`` for landmarks ``L``.

    >>> layer = Nystrom(n_landmarks=8, adaptive=True).initialize(torch.rand(100, 5))
    >>> layer(torch.rand(3, 5)).shape
    torch.Size([3, 8])

    Args:
        kernel: The kernel; Gaussian if left out. If it has a metric, the landmarks are chosen and kept in that space.
        n_landmarks: The number of landmarks. Left out, as many as ``max_landmarks`` and the data allow.
        adaptive: Train ``W``. Otherwise it stays a root of ``K⁻¹``, also as the landmarks or the bandwidth move.
            Under a solved read-out and a frozen backbone, only the read-out is trained from 257 landmarks up.
        landmarks: How they are chosen; a stratified uniform sample if left out.
        max_landmarks: The most that are taken when ``n_landmarks`` is left out. Under a trained backbone, which
            they pass at every step, it is also at most 64 or two a class.
        whitening: Where ``W`` starts: "symmetric" is ``K^(-1/2)``; "cholesky" is the same up to a rotation, and
            faster; "random" is the paper's start for an adaptive ``W``; "none" leaves ``W`` out.
        learn_landmarks: Train the landmarks in feature space and, without whitening, a bandwidth for each.
        per_channel: Give each feature map its own kernel values and ``W``. A flat row has one channel a column.
        share_mixing: With ``per_channel``, use one ``W`` for all channels.
    """

    points: Tensor
    rows: Tensor
    log_bandwidths: Tensor
    first_slot = "points"
    input_like_slots = ("points",)
    training_slots = ("rows",)
    size_setting = "n_landmarks"

    def __init__(
        self,
        kernel: Kernel | None = None,
        n_landmarks: int | None = None,
        adaptive: bool = False,
        landmarks: Landmarks | None = None,
        max_landmarks: int = 2048,
        whitening: Whitening = "symmetric",
        learn_landmarks: bool = False,
        per_channel: bool = False,
        share_mixing: bool = False,
    ) -> None:
        super().__init__(kernel or Gaussian(), adaptive, whitening)
        check_count("n_landmarks", n_landmarks)
        check_count("max_landmarks", max_landmarks)
        if isinstance(landmarks, RPCholesky) and not self.kernel.positive_definite:
            raise InputError("RPCholesky needs a positive definite kernel. Choose Uniform or KMeans landmarks.")
        if per_channel and self.kernel.metric:
            raise InputError("A metric mixes all channels, so per_channel cannot have one. Drop one of the two.")
        if share_mixing and not per_channel:
            raise InputError("share_mixing shares W among channels. Set per_channel to true, or drop it.")
        self.n_landmarks, self.max_landmarks, self.landmarks = n_landmarks, max_landmarks, landmarks or Uniform()
        self.learn_landmarks, self.per_channel, self.share_mixing = learn_landmarks, per_channel, share_mixing
        exponential = isinstance(self.kernel, DistanceKernel) and self.kernel.exponential
        self.own_bandwidths = learn_landmarks and whitening == "none" and exponential
        self.slot("points", learned=learn_landmarks)
        self.slot("log_bandwidths", learned=self.own_bandwidths)
        # Which rows of the training source the landmarks are; empty where they live in feature space.
        self.slot("rows")
        self._live: Tensor | None = None

    def create(self, data: Examples) -> None:
        count = self._count(data)
        separate = self.per_channel and not self.share_mixing
        check_landmark_memory(count, data.first.shape[1] if separate else 1)
        if self.per_channel:
            self.kernel.adapt(self._arranged(data.sample(128)))
        else:
            self.kernel.initialize(data)
        points, rows = self._choose(data, count)
        self.fill("points", points)
        self.fill("rows", torch.empty(0, dtype=torch.long) if rows is None or self.learn_landmarks else rows)
        if self.own_bandwidths:
            self.fill("log_bandwidths", points.new_zeros(len(points)))
        self.whiten(data)

    def _choose(self, data: Examples, count: int) -> tuple[Tensor, Tensor | None]:
        if not self.kernel.metric:
            return self.landmarks.choose(data, count, self._similarity)
        transformed = data.mapped(lambda x: self.kernel.transform(x.flatten(1)))
        return self.landmarks.choose(transformed, count, self.kernel.evaluate)[0], None

    def _count(self, data: Examples) -> int:
        if self.n_landmarks is None:
            affordable = max(64, 2 * len(data.task.classes)) if data.backbone_trainable else self.max_landmarks
            return min(self.max_landmarks, affordable, data.n_candidates)
        if self.n_landmarks > data.n_candidates and not isinstance(self.landmarks, Given):
            raise InputError(
                f"n_landmarks is {self.n_landmarks}, but there are only {data.n_candidates} training rows. "
                f"Ask for {data.n_candidates} or fewer, or leave it out."
            )
        return self.n_landmarks

    @property
    def width(self) -> int:
        return self.points.shape[:2].numel() if self.per_channel else len(self.points)

    @property
    def solvable(self) -> bool:
        return not self.per_channel or self.width <= SOLVABLE_WIDTH // 2

    def _arranged(self, x: Tensor) -> Tensor:
        """Return (n, d) rows or, with channels as a batch dimension, (channels, n, d)."""
        return x.unsqueeze(-1).flatten(2).transpose(0, 1) if self.per_channel else x.flatten(1)

    def _similarity(self, x: Tensor, z: Tensor) -> Tensor:
        values = self.kernel(self._arranged(x), self._arranged(z))
        return values.mean(0) if self.per_channel else values

    def transformed_landmarks(self, dtype: torch.dtype) -> Tensor:
        """Return the landmarks as ``kernel.evaluate`` takes them."""
        points = (self.points if self._live is None else self._live).to(dtype)
        if self.kernel.metric:
            return points
        # Gradient steps know nothing of chi2's domain.
        points = points.relu() if self.learn_landmarks and self.kernel.nonnegative_inputs else points
        return self.kernel.transform(self._arranged(points))

    def columns(self, x: Tensor) -> Tensor:
        with full_precision(x):
            x = self.kernel.transform(self._arranged(x.to(self.points.dtype)))
            landmarks = self.transformed_landmarks(x.dtype)
            if self.own_bandwidths and isinstance(self.kernel, DistanceKernel):
                values = self.kernel.with_bandwidths(x, landmarks, self.log_bandwidths)
            else:
                values = self.kernel.evaluate(x, landmarks)
        return values.transpose(0, 1).flatten(1) if self.per_channel else values

    def gram(self) -> Tensor:
        landmarks = self.transformed_landmarks(torch.float64)
        gram = self.kernel.evaluate(landmarks, landmarks)
        return gram.mean(0) if self.share_mixing else gram

    def prepare_tracing(self) -> None:
        if self.points.numel():
            self.kernel.prepare_tracing(self.transformed_landmarks(self.points.dtype))

    def without_mixing(self) -> FeatureMap:
        return self._unwhitened()

    @property
    def least_rows(self) -> int:
        return self.n_landmarks or 0

    def kernels(self) -> list[Kernel]:
        return [] if self.per_channel else [self.kernel]

    @property
    def _drifts(self) -> bool:
        return self._live is not None or super()._drifts

    def _gram_inputs(self) -> list[Tensor]:
        return super()._gram_inputs() + ([] if self._live is None else [self._live])

    @contextmanager
    def following(self, features: Tensor) -> Iterator[None]:
        """Within the block, use the landmarks' live ``features``, so that gradients reach the backbone."""
        self._live = features.to(self.points.dtype)
        try:
            yield
        finally:
            self._live = None

    def anchor(self, features: Tensor) -> None:
        """Store the landmarks' ``features`` after the backbone has changed."""
        with torch.no_grad():
            self.points.copy_(features)
        self.refresh()

    def step_sizes(self) -> dict[str, float]:
        points = self.points.detach()
        spread = float(points.var(0, correction=0).mean().sqrt()) or float(points.abs().mean()) or 1.0
        return {**super().step_sizes(), "points": spread}
