"""Seeded draws of rows: a validation split, folds, and a few shots a class."""

import warnings
from collections.abc import Sequence

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.core.messages import counted, quoted
from nystrom.core.sampling import shuffle_with_turns

#: The sorted indices of the rows kept for training, and of those held out.
Division = tuple[Tensor, Tensor]


def hold_out(strata: Tensor, fraction: float, seed: int, *, at_most: int | None = None) -> Division:
    """Return the sorted indices of the rows kept for training, and of those held out.

    Args:
        strata: Each row's group. The same share of each is held out, but never its last row.
        fraction: The share to hold out. Above zero it gives at least one row, if one can be spared.
        seed: Seeds the draw.
        at_most: A cap on the rows held out.
    """
    wanted = rows_to_hold(len(strata), fraction, at_most)
    order, turn = shuffle_with_turns(strata, torch.Generator().manual_seed(seed))
    sizes = torch.bincount(strata)[strata[order]]
    spare = turn < sizes - 1
    # Each class's rows are spread evenly over [0, 1], so every prefix takes from the classes in proportion.
    queue = order[spare][((turn.double() + 0.5) / sizes)[spare].argsort(stable=True)]
    held = queue[:wanted]
    return _complement(held, len(strata)), held.sort().values


def rows_to_hold(count: int, fraction: float, at_most: int | None) -> int:
    """Return how many of ``count`` rows to hold out: one at least, unless ``fraction`` is zero."""
    if not 0 <= fraction < 1:
        raise InputError(f"The share of rows to hold out is {fraction!r}. Give a number from 0 to below 1.")
    wanted = max(round(fraction * count), int(fraction > 0))
    return wanted if at_most is None else min(wanted, at_most)


def draw_shots(targets: Tensor, shots: int, seed: int, class_names: Sequence[object]) -> tuple[Tensor, Tensor]:
    """Return the sorted indices of ``shots`` rows a class, and of the rest. More shots only add to a seed's draw."""
    check_count("--data.shots", shots, least=0)
    sizes = torch.bincount(targets, minlength=len(class_names))
    if (least := int(sizes.min())) < shots:
        raise InputError(
            f"--data.shots is {shots}, but the class {quoted(class_names[int(sizes.argmin())])} has only "
            f"{counted(least, 'training row')}. Ask for fewer shots, or add rows."
        )
    order, turn = shuffle_with_turns(targets, torch.Generator().manual_seed(seed))
    chosen = order[turn < shots]
    return chosen.sort().values, _complement(chosen, len(targets))


def draw_folds(strata: Tensor, count: int, seed: int) -> list[Division]:
    """Return the kept and the held-out indices of up to ``count`` stratified folds; none if no row can be spared."""
    from sklearn.model_selection import StratifiedKFold

    sizes = strata.bincount()
    # The only row of a class stays in training, since nothing could be learned without it.
    spare = (sizes[strata] > 1).nonzero()[:, 0]
    if not len(spare):
        return []
    folds = StratifiedKFold(min(count, int(sizes.max())), shuffle=True, random_state=seed)
    # scikit-learn warns of every class that has fewer rows than there are folds.
    with warnings.catch_warnings(action="ignore"):
        held = [spare[positions] for _, positions in folds.split(spare, strata[spare])]
    return [(_complement(part, len(strata)), part) for part in held]


def _complement(index: Tensor, count: int) -> Tensor:
    return torch.ones(count, dtype=torch.bool).index_fill_(0, index, False).nonzero()[:, 0]
