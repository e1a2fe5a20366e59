"""Fast-Nys: the structured landmarks of Si et al."""

from typing import Literal

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice, check_count
from nystrom.examples import Examples
from nystrom.features.base import FeatureMap
from nystrom.features.whitened import WhitenedMap, Whitening, check_landmark_memory
from nystrom.kernels import DotProductKernel, Gaussian, Kernel
from nystrom.landmarks.clustering import centroids
from nystrom.ops.transforms import Transform, next_power_of_two, seeded_products, transform_matrix

#: There are few seeds, so a sample of this many rows places them.
SEED_ROWS = 2000


class FastNystrom(WhitenedMap):
    """Nyström on landmarks ``H[q] ⊙ v_g``, whose products with ``x`` are the fast transform ``H (v_g ⊙ x)``.

    A Gaussian kernel does not mind a shift, so its rows are centred first: sign patterns then stay near the data.

    Args:
        kernel: A function of products and norms, such as Gaussian (the default) or Polynomial.
        seeds: The number of seeds ``v_g``.
        transform: "haar" costs O(d) a seed, "hadamard" O(d log d).
        rows: Keep at most this many landmarks of each seed, the first ones. Left out, all.
        seeding: "random" rows, "kmeans" centres, or those centres "learned" further under the structure.
        rounds: Rounds of seed learning.
        adaptive: Train ``W``.
        whitening: Where ``W`` starts, as for Nystrom.
    """

    kernel: DotProductKernel
    vectors: Tensor
    squares: Tensor
    origin: Tensor
    first_slot = "vectors"
    input_like_slots = ("origin",)
    size_setting = "seeds"

    def __init__(
        self,
        kernel: Kernel | None = None,
        seeds: int = 4,
        transform: Literal["haar", "hadamard"] = "haar",
        rows: int | None = None,
        seeding: Literal["random", "kmeans", "learned"] = "learned",
        rounds: int = 10,
        adaptive: bool = False,
        whitening: Whitening = "cholesky",
    ) -> None:
        if kernel is not None and not isinstance(kernel, DotProductKernel):
            raise InputError(
                f"Fast-Nys needs a kernel of dot products, which {type(kernel).__name__} is not. "
                "Use Gaussian or Polynomial, or the plain Nystrom map."
            )
        super().__init__(kernel or Gaussian(), adaptive, whitening)
        for name, count in (("seeds", seeds), ("rows", rows), ("rounds", rounds)):
            check_count(name, count)
        check_choice("transform", transform, ["haar", "hadamard"])
        check_choice("seeding", seeding, ["random", "kmeans", "learned"])
        self.seeds, self.transform, self.max_rows, self.seeding, self.rounds = seeds, transform, rows, seeding, rounds
        for name in ("vectors", "squares", "origin"):
            self.slot(name)

    def create(self, data: Examples) -> None:
        if self.seeds > data.n_candidates:
            raise InputError(f"seeds is {self.seeds}, but there are only {data.n_candidates} rows. Ask for fewer.")
        self.kernel.initialize(data)
        sample = self.kernel.transform(data.sample(max(SEED_ROWS, self.seeds)).flatten(1))
        padded = next_power_of_two(sample.shape[1])
        rows = min(self.max_rows or padded, padded)
        check_landmark_memory(self.seeds * rows)
        self.fill("origin", sample.mean(0) * isinstance(self.kernel, Gaussian))
        sample = sample - self.origin
        seeds = sample[: self.seeds] if self.seeding == "random" else centroids(sample, self.seeds, data.seed)
        seeds = torch.nn.functional.pad(seeds, (0, padded - sample.shape[1]))
        if self.seeding == "learned":
            seeds = learn_seeds(sample, seeds, self.transform, rows, self.rounds)
        self.fill("vectors", seeds)
        self.fill("squares", (seeds.square() @ self._signs(rows).square().T).flatten())
        self.whiten(data)

    @property
    def width(self) -> int:
        return len(self.squares)

    @property
    def rows(self) -> int:
        """The number of landmarks that each seed has."""
        return self.width // self.seeds

    def _signs(self, rows: int) -> Tensor:
        return transform_matrix(self.transform, self.vectors.shape[1], rows=rows).to(self.vectors)

    def explicit_landmarks(self) -> Tensor:
        """Return the (m, d) landmarks that the transform stands for, relative to ``origin``."""
        return (self.vectors[:, None] * self._signs(self.rows)).flatten(0, 1)[:, : len(self.origin)]

    @property
    def needs_differences(self) -> bool:
        """Whether the landmarks lie too far from ``origin`` for their products to give accurate distances."""
        return isinstance(self.kernel, Gaussian) and self.kernel.needs_differences(self.squares)

    def prepare_tracing(self) -> None:
        if self.squares.numel():
            self.kernel.prepare_tracing(self.explicit_landmarks(), centred=True)

    def columns(self, x: Tensor) -> Tensor:
        x = self.kernel.transform(x.flatten(1).to(self.origin.dtype)) - self.origin
        if self.needs_differences:
            return self.kernel.evaluate(x, self.explicit_landmarks())
        products = seeded_products(x, self.vectors, self.transform, self.rows)
        return self.kernel.from_products(products, x.square().sum(1, keepdim=True), self.squares)

    def gram(self) -> Tensor:
        landmarks = self.explicit_landmarks().double()
        return self.kernel.evaluate(landmarks, landmarks)

    def without_mixing(self) -> FeatureMap:
        return self._unwhitened()

    @property
    def least_rows(self) -> int:
        return self.seeds

    def kernels(self) -> list[Kernel]:
        # The seeds were placed after normalisation, so a search may not switch it.
        return [] if self.kernel.normalize is None else [self.kernel]


def learn_seeds(points: Tensor, seeds: Tensor, transform: Transform, rows: int, rounds: int) -> Tensor:
    """Return the seeds after k-means in which centre ``(g, q)`` must be ``H[q] ⊙ seeds[g]``."""
    signs = transform_matrix(transform, seeds.shape[1], rows=rows).to(seeds)
    padded = torch.nn.functional.pad(points, (0, seeds.shape[1] - points.shape[1]))
    for _ in range(rounds):
        squares = (seeds.square() @ signs.square().T).flatten()
        nearest = (squares - 2 * seeded_products(points, seeds, transform, rows)).argmin(1)
        seed, pattern = nearest // rows, signs[nearest % rows]
        sums = torch.zeros_like(seeds).index_add_(0, seed, pattern * padded)
        counts = torch.zeros_like(seeds).index_add_(0, seed, pattern.square())
        seeds = torch.where(counts > 0, sums / counts.clamp(min=1), seeds)
    return seeds
