"""Turning unlabelled rows into soft-labelled examples, to which any head can be fitted."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nystrom.core.messages import counted, notice
from nystrom.core.sampling import round_robin
from nystrom.examples import Examples
from nystrom.few_labels.graph import GRAPH_WIDTH, embed
from nystrom.few_labels.names import NamedRows
from nystrom.few_labels.spreading import CALIBRATION_ROWS, LEAST_HELD_OUT, Guess, balance, spread_labels
from nystrom.kernels.transforms import NORMALIZE_MIN_WIDTH
from nystrom.tasks import PerClass

#: The most numbers that the pool's points may take, and the most for each of its soft labels' working copies.
POINT_NUMBERS, LABEL_NUMBERS = 2**30, 2**28
#: The most labelled rows that join the graph. With more, a guess counts for next to nothing.
LABELLED_ROWS = 16_384


@dataclass(frozen=True)
class SoftLabels:
    """The outcome of spreading.

    Attributes:
        examples: The labelled rows, then the guessed ones.
        calibration_rows: Unlabelled rows of the source that were kept out of ``examples``. Under class names
            they are among those too, if no label could be hidden.
        accuracy: The accuracy to expect on those.
    """

    examples: Examples
    calibration_rows: Tensor
    accuracy: float


def add_soft_labels(
    data: Examples, class_prior: PerClass | None, named: NamedRows | None = None, *, calibrate: bool
) -> SoftLabels | None:
    """Spread the labels to ``data.unlabeled``. Return None if there is nothing to spread, or if spreading does harm.

    Args:
        data: The labelled examples, with the unlabelled rows of their source.
        class_prior: The classes' shares of the unlabelled rows: "uniform", or a number for each class. Left out,
            they are pulled only gently towards the labels' proportions.
        named: What the classes' names add, which ``data`` holds after its labelled rows.
        calibrate: Keep some rows back to set a temperature, unless there are validation rows for that.
    """
    if not len(data.unlabeled):
        return None
    prior = None if class_prior is None else data.task.class_shares(class_prior)
    n_labels = len(data) - (len(named.rows) if named else 0)
    spread = data.world.broadcast(_spread(data, n_labels, prior, named) if data.world.rank == 0 else None)
    covered = len(data.strata[:n_labels].unique()) / data.n_outputs
    if spread is None and named:
        # With fewer labels than classes, the names say more about each row than the few rows that stand for them do.
        if n_labels < data.n_outputs:
            notice("Neighbouring rows seldom get the same name, so each unlabelled row is guessed by the names alone.")
            spread = _by_names_alone(data, prior, named)
        elif n_labels < LEAST_HELD_OUT:
            # So few labels cannot set a temperature.
            examples = replace(data, unlabeled=data.unlabeled[:0])
            return SoftLabels(examples, named.guessed_rows[:CALIBRATION_ROWS], named.accuracy)
    if spread is None:
        notice("The unlabelled rows get no labels, and serve at most as landmarks.")
        return None
    rows, guess = spread
    # A head must not train on its calibration rows, or it would be surer of them than of new rows.
    enough = int(guess.calibration_rows.sum()) >= LEAST_HELD_OUT
    kept_back = guess.calibration_rows & (calibrate and enough and not data.validation and guess.accuracy is not None)
    examples = _with_guesses(data, rows[~kept_back], guess.probabilities[~kept_back], guess.weights[~kept_back])
    # Held-out guesses only tell how well a kernel copies the guesses, errors and all. That is worth a search on
    # narrow rows, whose borders may be far from flat. On wide ones the kernel that made the guesses does as well.
    mostly_guesses = not data.validation and bool(guess.weights.sum() > len(data))
    search = data.width < NORMALIZE_MIN_WIDTH or not mostly_guesses
    examples = replace(examples, search_kernels=search)
    if guess.accuracy is None:
        assert named is not None
        # The head is surest of its own training rows, and those are what users predict first.
        return SoftLabels(examples, rows[:: 1 + len(rows) // CALIBRATION_ROWS], named.accuracy)
    # Hidden labels tell nothing about the classes that have only a name.
    accuracy = covered * guess.accuracy + (1 - covered) * named.accuracy if named else guess.accuracy
    return SoftLabels(examples, rows[kept_back], accuracy)


def _by_names_alone(data: Examples, prior: Tensor | None, named: NamedRows) -> tuple[Tensor, Guess]:
    still_open = torch.isin(named.guessed_rows, data.unlabeled)
    rows, probabilities = named.guessed_rows[still_open], named.probabilities[still_open]
    if prior is not None and len(rows):
        probabilities = balance(probabilities, normalize(prior.float(), p=1, dim=0), 1.0)
    return rows, Guess(probabilities, torch.ones(len(rows)), torch.zeros(len(rows), dtype=torch.bool), None)


def _spread(
    data: Examples, n_labels: int, prior: Tensor | None, named: NamedRows | None
) -> tuple[Tensor, Guess] | None:
    """Return the unlabelled rows that fit in the graph, and the guess for just those."""
    classes, labels = data.strata.unique(return_inverse=True)
    if len(classes) < 2:
        return None
    sources = [counted(n_labels, "label")] * bool(n_labels) + ["the class names"] * bool(named)
    notice(f"Spreading {' and '.join(sources)} over {counted(len(data.unlabeled), 'unlabelled row')}.")
    generator = data.generator()
    taken = round_robin(labels, generator)[: max(LABELLED_ROWS, len(classes))]
    room = min(POINT_NUMBERS // min(data.width, GRAPH_WIDTH), LABEL_NUMBERS // data.n_outputs)
    if room < len(data.unlabeled):
        notice(f"To bound the memory, a sample of {room:,} of them is used.")
    drawn = data.unlabeled[torch.randperm(len(data.unlabeled), generator=generator)[:room]]
    # In the source's own order, a file is read front to back.
    rows, order = torch.cat([data.rows[taken], drawn]).sort(stable=True)
    known = order.argsort()[: len(taken)]

    prior = None if prior is None else prior[classes]
    points = embed(data, rows, named.first_feature if named else 0)
    guess = spread_labels(points, known, labels[taken], prior, generator, taken >= n_labels)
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
        groups=None,
        times=None,
    )
