"""Random features: Random Kitchen Sinks, Fastfood and Deep Fried."""

from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.core.memory import check_memory
from nystrom.examples import Examples
from nystrom.features.base import FeatureMap
from nystrom.kernels import ArcCosine, Gaussian, Kernel
from nystrom.kernels.base import SAMPLE_ROWS
from nystrom.ops.transforms import hadamard, next_power_of_two


class RandomMap(FeatureMap):
    """Cosines and sines of random projections for a Gaussian kernel, or their ReLUs for the arc-cosine kernel."""

    origin: Tensor
    first_slot = "origin"
    input_like_slots = ("origin",)

    def __init__(self, kernel: Kernel | None) -> None:
        super().__init__()
        self.kernel = kernel or Gaussian()
        if not isinstance(self.kernel, Gaussian | ArcCosine):
            raise InputError(
                f"Random features cannot approximate {type(kernel).__name__}. Use Gaussian or ArcCosine, or Nystrom."
            )
        self.slot("origin")

    @property
    @abstractmethod
    def n_projections(self) -> int: ...

    @abstractmethod
    def draw(self, data: Examples) -> None:
        """Fill the slots of the projection."""

    @abstractmethod
    def projections(self, x: Tensor) -> Tensor:
        """Return products with directions that are distributed as standard normal vectors."""

    def create(self, data: Examples) -> None:
        self.kernel.initialize(data)
        # Centring changes no Gaussian kernel value, and keeps the angles small enough for float32.
        mean = self.kernel.transform(data.sample(SAMPLE_ROWS).flatten(1)).mean(0)
        self.fill("origin", mean * isinstance(self.kernel, Gaussian))
        self.draw(data)

    @property
    def width(self) -> int:
        return self.n_projections * (2 if isinstance(self.kernel, Gaussian) else 1)

    def columns(self, x: Tensor) -> Tensor:
        x = self.kernel.transform(x.flatten(1).to(self.origin.dtype)) - self.origin
        if not isinstance(self.kernel, Gaussian):
            return self.projections(x).relu() * (2 / self.n_projections) ** 0.5
        angles = self.projections(x * (2 * self.kernel.gamma).sqrt())
        return torch.cat([angles.cos(), angles.sin()], 1) * self.n_projections**-0.5

    def kernels(self) -> list[Kernel]:
        return [self.kernel]


class RandomFourier(RandomMap):
    """Random Kitchen Sinks: ``[cos Qx, sin Qx] / √q``, or ``relu(Qx) √(2/q)``.

    Args:
        kernel: Gaussian (the default) gives cosines and sines, ArcCosine gives ReLUs.
        n_directions: The number of random directions ``q``.
    """

    directions: Tensor
    size_setting = "n_directions"

    def __init__(self, kernel: Kernel | None = None, n_directions: int = 512) -> None:
        super().__init__(kernel)
        check_count("n_directions", n_directions)
        self.n_directions = n_directions
        self.slot("directions")

    @property
    def n_projections(self) -> int:
        return self.n_directions

    def draw(self, data: Examples) -> None:
        check_memory(8.0 * len(self.origin) * self.n_directions, f"{self.n_directions:,} directions", "Use fewer.")
        directions = torch.randn(len(self.origin), self.n_directions, generator=data.generator())
        self.fill("directions", directions.to(data.first))

    def projections(self, x: Tensor) -> Tensor:
        return x @ self.directions


class Fastfood(RandomMap):
    """Directions ``S H G Π H B / √d`` in O(d log d) time and O(d) space a stack.

    Args:
        kernel: Gaussian (the default) gives cosines and sines, ArcCosine gives ReLUs.
        stacks: Independent blocks of d directions, d padded to a power of two. Left out, enough for 512 directions.
        adaptive: Train ``S``, ``G`` and ``B``, as Deep Fried networks do.
    """

    lengths: Tensor
    gaussians: Tensor
    signs: Tensor
    permutation: Tensor
    size_setting = "stacks"

    def __init__(self, kernel: Kernel | None = None, stacks: int | None = None, adaptive: bool = False) -> None:
        super().__init__(kernel)
        check_count("stacks", stacks)
        self.stacks = stacks
        for name in ("lengths", "gaussians", "signs"):
            self.slot(name, learned=adaptive)
        self.slot("permutation")

    @property
    def n_projections(self) -> int:
        return self.signs.numel()

    def draw(self, data: Examples) -> None:
        size, generator = next_power_of_two(len(self.origin)), data.generator()
        stacks = self.stacks or max(1, 512 // size)
        check_memory(48.0 * stacks * size, f"{stacks:,} stacks of {size:,} directions", "Use fewer stacks.")
        gaussians = torch.randn(stacks, size, generator=generator)
        # The length of a standard normal vector, drawn without the vector.
        squares = np.random.default_rng(data.reseeded("lengths").seed).chisquare(size, (stacks, size))
        chi = torch.from_numpy(squares**0.5)
        self.fill("gaussians", gaussians.to(data.first))
        self.fill("lengths", (chi / gaussians.norm(dim=1, keepdim=True)).to(data.first))
        self.fill("signs", (torch.randint(2, (stacks, size), generator=generator) * 2 - 1).to(data.first))
        orders = [torch.randperm(size, generator=generator) + stack * size for stack in range(stacks)]
        self.fill("permutation", torch.cat(orders).to(data.first.device))

    def projections(self, x: Tensor) -> Tensor:
        stacks, size = self.signs.shape
        x = torch.nn.functional.pad(x, (0, size - x.shape[1]))
        mixed = hadamard(x[:, None] * self.signs).flatten(1).index_select(1, self.permutation)
        return (hadamard(mixed.unflatten(1, (stacks, size)) * self.gaussians) * (self.lengths * size**-0.5)).flatten(1)
