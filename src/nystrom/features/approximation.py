"""How well features reproduce their kernel."""

from collections.abc import Callable

import torch
from torch import Tensor


@torch.no_grad()
def approximation_error(
    features: Callable[[Tensor], Tensor], kernel: Callable[[Tensor, Tensor], Tensor], x: Tensor, block: int = 1024
) -> float:
    """Return ``‖G - Φ Φᵀ‖_F / ‖G‖_F`` on the rows ``x``, holding one ``block``×``block`` tile of ``G`` at a time."""
    rows = x.split(block)
    mapped = [features(chunk) for chunk in rows]
    error = total = 0.0
    for i in range(len(rows)):
        for j in range(i + 1):
            exact = kernel(rows[i].flatten(1), rows[j].flatten(1))
            copies = 1 if i == j else 2
            error += copies * float((exact - mapped[i] @ mapped[j].T).double().square().sum())
            total += copies * float(exact.double().square().sum())
    return (error / total) ** 0.5 if total else 0.0
