"""Seeded draws of rows: a validation split, and a few shots a class."""

from collections.abc import Sequence

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.data.messages import counted, quoted


def hold_out(
    targets: Tensor, fraction: float, seed: int, *, classes: bool, at_most: int | None = None
) -> tuple[Tensor, Tensor]:
    """Return the sorted indices of the rows kept for training, and of those held out.

    Args:
        targets: Class indices, or regression targets.
        fraction: The share to hold out. Above zero it gives at least one row, if one can be spared.
        seed: Seeds the draw.
        classes: Hold out the same share of each class, but never its last row.
        at_most: A cap on the rows held out.
    """
    if not 0 <= fraction < 1:
        raise InputError(f"The share of rows to hold out is {fraction!r}. Give a number from 0 to below 1.")
    labels = targets if classes else torch.zeros(len(targets), dtype=torch.long)
    order, turn = _shuffle(labels, seed)
    sizes = torch.bincount(labels)[labels[order]]
    spare = turn < sizes - 1
    wanted = max(round(fraction * len(labels)), int(fraction > 0))
    # Each class's rows are spread evenly over [0, 1], so every prefix takes from the classes in proportion.
    queue = order[spare][((turn.double() + 0.5) / sizes)[spare].argsort(stable=True)]
    held = queue[: wanted if at_most is None else min(wanted, at_most)]
    return _complement(held, len(labels)), held.sort().values


def draw_shots(targets: Tensor, shots: int, seed: int, class_names: Sequence[object]) -> tuple[Tensor, Tensor]:
    """Return the sorted indices of ``shots`` rows a class, and of the rest. More shots only add to a seed's draw."""
    check_count("--data.shots", shots)
    if targets.is_floating_point() or not class_names:
        raise InputError("--data.shots counts rows a class, and regression has no classes. Leave it out.")
    sizes = torch.bincount(targets, minlength=len(class_names))
    if (least := int(sizes.min())) < shots:
        raise InputError(
            f"--data.shots is {shots}, but the class {quoted(class_names[int(sizes.argmin())])} has only "
            f"{counted(least, 'training row')}. Ask for fewer shots, or add rows."
        )
    order, turn = _shuffle(targets, seed)
    chosen = order[turn < shots]
    return chosen.sort().values, _complement(chosen, len(targets))


def _shuffle(labels: Tensor, seed: int) -> tuple[Tensor, Tensor]:
    """Return a random order of the rows, and for each place in it how many of the same class came before."""
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(seed))
    grouped = labels[order].sort(stable=True)
    turn = torch.empty_like(order)
    turn[grouped.indices] = torch.arange(len(order)) - torch.searchsorted(grouped.values, grouped.values)
    return order, turn


def _complement(index: Tensor, count: int) -> Tensor:
    return torch.ones(count, dtype=torch.bool).index_fill_(0, index, False).nonzero()[:, 0]
