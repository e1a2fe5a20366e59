"""Fitting any head to a few labelled rows and many unlabelled ones."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_choice, check_positive
from nystrom.core.examples import Examples, round_robin
from nystrom.core.sphere import WIDE
from nystrom.features import FeatureMap
from nystrom.heads.base import Head
from nystrom.kernels import ScaledKernel
from nystrom.solvers.neighbors import GRAPH_ROWS, embed
from nystrom.solvers.spreading import LEAST_HELD_OUT, Guess, spread_labels

ClassPrior = Literal["uniform"] | Sequence[float] | None


def initialize_with_unlabeled(head: Head, data: Examples, class_prior: ClassPrior = None) -> Examples:
    """Spread the labels to ``data.unlabeled``, then initialise and calibrate ``head`` on the soft labels.

    Args:
        head: Any head. One that has no closed form is left at its start, to be trained on what is returned.
        data: The labelled examples, with the unlabelled rows of their source.
        class_prior: The classes' shares of the unlabelled rows: "uniform", or a number for each class. Left out,
            they are pulled only gently towards the labels' proportions.

    Returns:
        The examples that the head was given: the labelled rows, then the guessed ones. This is ``data`` itself if
        there is nothing to spread to, or if held-out labels show that spreading does harm.
    """
    prior = _checked_prior(class_prior, data.n_classes)
    spread = data.world.agree(_spread(data, prior) if data.world.rank == 0 else None)
    if spread is None:
        head.initialize(data)
        return data
    rows, guess = spread
    # The head must not train on the witnesses, or it would be surer of them than of new rows.
    witnesses = guess.witnesses & (head.solved and not data.validation and int(guess.witnesses.sum()) >= LEAST_HELD_OUT)
    soft = _with_guesses(data, rows[~witnesses], guess.probabilities[~witnesses], guess.weights[~witnesses])
    # Held-out guesses only tell how well a kernel copies the guesses, errors and all. That is worth a search on
    # narrow rows, whose classes may wind. On wide ones the kernel that made the guesses does as well, and sooner.
    settled = data.width >= WIDE and not data.validation and guess.weights.sum() > len(data)
    with _without_search(head) if settled else nullcontext():
        head.initialize(soft)
    if head.solved:
        _calibrate(head, data, rows[witnesses], guess.accuracy)
    return soft


def _checked_prior(class_prior: ClassPrior, n_classes: int | None) -> Tensor | None:
    if class_prior is None:
        return None
    if n_classes is None:
        raise InputError("class_prior needs classes, but the task is regression. Leave it out.")
    if isinstance(class_prior, str):
        check_choice("class_prior", class_prior, ["uniform"])
        return torch.ones(n_classes)
    if not isinstance(class_prior, Iterable) or len(shares := list(class_prior)) != n_classes or None in shares:
        raise InputError(f"class_prior is {class_prior!r}. Give 'uniform', or one number a class: {n_classes}.")
    for share in shares:
        check_positive("A share in class_prior", share)
    return torch.tensor([share / max(shares) for share in shares], dtype=torch.float32).clamp(min=1e-9)


def _spread(data: Examples, prior: Tensor | None) -> tuple[Tensor, Guess] | None:
    """Return the unlabelled rows that fit in the graph, and the guess for just those."""
    labels = data.labels
    if labels is None or not len(data.unlabeled):
        return None
    classes, labels = labels.unique(return_inverse=True)
    if len(classes) < 2:
        return None
    generator = data.generator()
    taken = round_robin(labels, generator)[: max(GRAPH_ROWS // 2, len(classes))]
    room = max(GRAPH_ROWS - len(taken), GRAPH_ROWS // 2)
    drawn = data.unlabeled[torch.randperm(len(data.unlabeled), generator=generator)[:room]]
    # In the source's own order, a file is read front to back.
    rows, order = torch.cat([data.rows[taken], drawn]).sort(stable=True)
    known = order.argsort()[: len(taken)]

    prior = None if prior is None else prior[classes]
    guess = spread_labels(embed(data, rows), known, labels[taken], prior, generator)
    if guess is None:
        return None
    probabilities = torch.zeros(len(drawn), data.n_outputs).index_copy_(1, classes, guess.probabilities)
    return rows[order >= len(taken)], replace(guess, probabilities=probabilities)


def _with_guesses(data: Examples, rows: Tensor, probabilities: Tensor, trust: Tensor) -> Examples:
    """Append the guessed rows. Each takes on the mean weight of its classes' labelled rows."""
    targets, weights = data.dense_targets().float().cpu(), data.dense_weights().float().cpu()
    class_weights = weights @ targets / targets.sum(0).clamp(min=1e-12)
    return replace(
        data,
        rows=torch.cat([data.rows, rows]),
        targets=torch.cat([targets, probabilities]),
        weights=torch.cat([weights, trust * (probabilities @ class_weights)]),
        unlabeled=data.unlabeled[~torch.isin(data.unlabeled, rows)],
        importance=None,
    )


@contextmanager
def _without_search(head: Head) -> Iterator[None]:
    """Within the block, whatever the head's kernels leave open has its default."""
    kernels = {kernel for part in head.modules() if isinstance(part, FeatureMap) for kernel in part.kernels()}
    scaled = [kernel for kernel in kernels if isinstance(kernel, ScaledKernel) and kernel.searchable]
    undecided = [kernel for kernel in kernels if kernel.normalize is None]

    def configure(scale: float | None, normalize: bool | None) -> None:
        for searchable in scaled:
            searchable.scale = scale
        for kernel in undecided:
            kernel.normalize = normalize

    configure(1.0, True)
    try:
        yield
    finally:
        configure(None, None)


def _calibrate(head: Head, data: Examples, witnesses: Tensor, accuracy: float) -> None:
    """Set the temperature. The solver's own measures agreement with the guesses, which are not the truth."""
    training = head.training
    head.eval()
    if data.validation:
        head.calibrate(data.validation)
    elif len(witnesses):
        logits = Examples(data.source, witnesses).apply(head)
        # No model is worse than chance on purpose, whatever a handful of held-out labels say.
        head.output_scale.mul_(data.world.agree(_sharpness_for(logits, max(accuracy, 1.1 / data.n_outputs))))
    head.train(training)


def _sharpness_for(logits: Tensor, confidence: float) -> float:
    """Return the inverse temperature at which the mean top probability is ``confidence``, by bisection."""
    low, high = -4.0, 4.0
    for _ in range(14):
        middle = (low + high) / 2
        reached = float((logits * math.exp(middle)).softmax(1).amax(1).mean())
        low, high = (middle, high) if reached < confidence else (low, middle)
    return math.exp(middle)
