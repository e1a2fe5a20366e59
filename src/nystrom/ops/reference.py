"""The ops in plain torch: what is exported and compiled, what runs on other devices, and what tuned paths must equal.

Nothing here reads the batch size, so an exported graph takes any.
"""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad
from torch.utils.checkpoint import checkpoint

from nystrom.ops.dispatch import values_are_known

Distance = Literal["squared", "manhattan", "chi2"]
Transform = Literal["haar", "hadamard"]

# More slices save more memory, and make a larger exported graph.
_MOST_SLICES = 16
# Up to this width a transform is one dense product.
_DENSE_WIDTH = 64


def _chi2_sum(x: Tensor, z: Tensor) -> Tensor:
    difference, total = x - z, x + z
    return (difference * (difference / torch.where(total < torch.finfo(total.dtype).tiny, 1, total))).sum(-1)


def _squared_sum(x: Tensor, z: Tensor) -> Tensor:
    return (x - z).square().sum(-1)


def _manhattan_sum(x: Tensor, z: Tensor) -> Tensor:
    return (x - z).abs().sum(-1)


def _over_pairs(summed: Callable[[Tensor, Tensor], Tensor], x: Tensor, z: Tensor) -> Tensor:
    """Return ``summed`` of all pairs, a slice of the columns at a time, so that the n×m×d terms never coexist."""
    size = max(8, -(-x.shape[-1] // _MOST_SLICES))
    slices = zip(x.unsqueeze(-2).split(size, -1), z.unsqueeze(-3).split(size, -1), strict=True)
    recompute = x.shape[-1] > size and torch.is_grad_enabled() and values_are_known()
    parts = (checkpoint(summed, *pair, use_reentrant=False) if recompute else summed(*pair) for pair in slices)
    return sum(parts, next(parts))


def matrix(
    transform: Transform, width: int, dtype: torch.dtype, device: torch.device | str | None, rows: int | None = None
) -> Tensor:
    """Return the dense matrix of a transform by its defining recursion, which makes only the first ``rows``."""
    # Built in NumPy, it enters an exported graph as one constant.
    result = np.ones((1, 1), np.int8)
    while (size := result.shape[1]) < width:
        if transform == "hadamard":
            result = np.vstack([np.hstack([result, result]), np.hstack([result, -result])])[:rows]
        else:
            eye = np.eye(len(result), size, dtype=np.int8)
            result = np.vstack([np.stack([result, result], -1), np.stack([eye, -eye], -1)]).reshape(-1, 2 * size)[:rows]
    return torch.from_numpy(result).to(device, dtype)


def hadamard(x: Tensor) -> Tensor:
    """``H_ab = H_a ⊗ H_b``, so two small products do the work; a butterfly written in torch is slower."""
    width = x.shape[-1]
    if width <= _DENSE_WIDTH:
        return x @ matrix("hadamard", width, x.dtype, x.device)
    inner = 1 << (width.bit_length() // 2)
    left, right = (matrix("hadamard", size, x.dtype, x.device) for size in (width // inner, inner))
    return (left @ (x.unflatten(-1, (width // inner, inner)) @ right)).flatten(-2)


def haar(x: Tensor) -> Tensor:
    details: list[Tensor] = []
    while x.shape[-1] > _DENSE_WIDTH:
        even, odd = x[..., 0::2], x[..., 1::2]
        details.insert(0, even - odd)
        x = even + odd
    return torch.cat([x @ matrix("haar", x.shape[-1], x.dtype, x.device).T, *details], -1)


DISTANCES = {
    "squared": partial(_over_pairs, _squared_sum),
    "manhattan": partial(_over_pairs, _manhattan_sum),
    "chi2": partial(_over_pairs, _chi2_sum),
}
TRANSFORMS = {"haar": haar, "hadamard": hadamard}


def seeded_products(x: Tensor, seeds: Tensor, transform: Transform, rows: int) -> Tensor:
    padded = pad(x, (0, seeds.shape[-1] - x.shape[-1]))
    return TRANSFORMS[transform](padded.unsqueeze(-2) * seeds)[..., :rows].flatten(-2)
