"""Gathering a finished network's evidence: from its training rows, and from rows that were held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nystrom.core.precision import float32_products
from nystrom.data.rows.mixed import plain_columns
from nystrom.examples import Examples
from nystrom.kernels.transforms import suits_unit_length
from nystrom.model.evidence import Evidence
from nystrom.model.network import Network
from nystrom.tasks import Task

#: The most training rows that are kept, and the most bytes of them.
SAMPLE_ROWS, SAMPLE_BYTES = 4096, 2**21
#: The most rows that are scored, held out or not, and the most numbers of their features.
SCORED_ROWS, SCORED_NUMBERS = 20_000, 2**24
#: The most outputs that are kept of the held-out rows, and of the suspects.
KEPT_OUTPUTS = 2**18
SUSPECT_SHARE, LEAST_SUSPECTS = 0.05, 30


@dataclass(frozen=True)
class Labelled:
    """Labelled rows as raw ``inputs`` and as the ``features`` that the head sees, with their ids."""

    inputs: Examples
    features: Examples
    ids: Sequence[str]

    def at_most(self, count: int) -> "Labelled":
        places = torch.randperm(len(self.ids), generator=self.inputs.generator())[:count].sort().values
        return Labelled(self.inputs.select(places), self.features.select(places), _taken(self.ids, places))

    @property
    def scorable(self) -> "Labelled":
        return self.at_most(min(SCORED_ROWS, max(1000, SCORED_NUMBERS // self.features.width)))


@dataclass(frozen=True)
class Scored:
    """Labelled rows with what a model made of them, on the CPU.

    Attributes:
        rows: Their rows of the training source; -1 for rows of another.
        groups: Rows of one group are not independent.
        signals: Their ``Novelty.signals``.
    """

    ids: list[str]
    rows: Tensor
    groups: Tensor
    targets: Tensor
    features: Tensor
    outputs: Tensor
    signals: Tensor

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        tensors = ("rows", "targets", "features", "outputs", "signals")
        groups = [part.groups * len(parts) + number for number, part in enumerate(parts)]
        return cls(
            ids=list(chain.from_iterable(part.ids for part in parts)),
            groups=torch.cat(groups),
            **{name: torch.cat([getattr(part, name) for part in parts]) for name in tensors},
        )


@torch.no_grad()
@float32_products()
def keep_sample(network: Network, train: Labelled) -> None:
    """Start the evidence afresh, with the training rows to which new ones are compared."""
    network.evidence = evidence = Evidence()
    is_table = network.schema.kind == "table"
    row_bytes = 4 * train.inputs.width if is_table else 2 * train.features.width
    sample = train.at_most(min(SAMPLE_ROWS, max(SAMPLE_BYTES // row_bytes, 4 * len(network.classes), 32)))
    values = (sample.inputs if is_table else sample.features).apply(lambda x: x.cpu())
    # Gaps are stored as the largest number, which is as wild, because a checkpoint may hold no NaN.
    stored = values.nan_to_num(torch.finfo(torch.float32).max) if is_table else values.bfloat16()
    evidence.sample.keep(sample.ids, sample.inputs.require_targets(), stored)
    evidence.fill("baseline", network.task.baseline(train.inputs.require_targets()))
    if _has_embeddings(network, train):
        evidence.novelty.fit_classes(values.flatten(1).float(), sample.inputs.strata)
    evidence.to(network.device)


@torch.no_grad()
@float32_products()
def score_held_out(network: Network, held: Labelled, *, shares_source: bool) -> Scored:
    """Score rows that the network was not fitted to. It must have its sample."""
    kept = network.kept_outputs(held.inputs)
    held = held.scorable if kept is None else held
    inputs, anchors = held.inputs, network.sample_features().flatten(1)
    features = held.features.apply(lambda x: x)
    outputs = Examples.of(features).apply(network.head) if kept is None else kept
    plain = replace(inputs, source=plain_columns(inputs.source))
    excess = plain.apply(lambda x: network.columns.excess(x.to(network.device))) if network.columns.fitted else None
    signals = [
        network.evidence.novelty.signals(
            features[at].flatten(1), outputs[at], anchors, 0 if excess is None else excess[at]
        )
        for at in inputs.chunk_positions()
    ]
    return Scored(
        list(held.ids),
        inputs.rows if shares_source else torch.full_like(inputs.rows, -1),
        torch.arange(len(inputs)) if inputs.groups is None else inputs.groups,
        inputs.require_targets(),
        *(values.float().cpu() for values in (features, outputs, torch.cat(signals))),
    )


@torch.no_grad()
@float32_products()
def keep_scores(network: Network, train: Labelled, held: Scored | None, *, independent: bool = False) -> None:
    """Complete the evidence. The features of ``held`` must be this network's, though its outputs may be a fold's.

    Args:
        independent: No groups or times tie the rows together, so leaving one out is as good as holding it out.
    """
    evidence, task = network.evidence.cpu(), network.task
    known, unseen = _score_training(network, train, held)
    errors = task.nonconformity(known.outputs, known.targets)
    if task.has_spread and held:
        # Errors on rows that the fit saw are smaller, so those rows are used only where there are too few others.
        used = unseen if unseen.float().mean() > 0.5 else torch.ones_like(unseen)
        spreads = errors.clone()
        spreads[used] = evidence.conformal.spread.fit(known.features[used], known.outputs[used], errors[used])
        spreads[~used] = evidence.conformal.spread(known.features[~used], known.outputs[~used])
        errors = errors / spreads
    if held:
        own = _outputs_after_refit(network, held) if independent and task.log_outputs else None
        evidence.conformal.keep(errors[: len(held.ids)] if own is None else task.nonconformity(own, held.targets))
        evidence.novelty.calibrate(held.signals)
        kept = torch.randperm(len(held.ids), generator=train.inputs.generator())[: _affordable(task)].sort().values
        evidence.held_out.keep(_taken(held.ids, kept), held.targets[kept], held.outputs[kept])
        evidence.fill("groups", held.groups[kept])
    trained = (known.rows >= 0).nonzero()[:, 0]
    count = min(max(int(SUSPECT_SHARE * len(trained)), LEAST_SUSPECTS), _affordable(task))
    doubts = errors.amax(1)
    if _has_embeddings(network, train) and task.log_outputs and not unseen.all():
        # A head bends to the wrong labels that it was fitted to, and a class's mean hardly does.
        gaps = _gaps_to_class_means(known.features.flatten(1), task.strata(known.targets))
        doubts = doubts / doubts.std().clamp(min=1e-12) + gaps / gaps.std().clamp(min=1e-12)
    worst = trained[doubts[trained].argsort(descending=True, stable=True)[:count]]
    evidence.suspects.keep(_taken(known.ids, worst), known.targets[worst], known.outputs[worst])
    evidence.to(network.device)


def _has_embeddings(network: Network, train: Labelled) -> bool:
    """Whether the features are wide rows whose directions tell their classes."""
    return network.schema.kind != "table" and network.task.prefers_unit_length and suits_unit_length(train.features)


def _gaps_to_class_means(features: Tensor, classes: Tensor) -> Tensor:
    """Return by how much each row's cosine with its own class's mean falls short of that with the nearest."""
    points = normalize(features - features.mean(0))
    means = normalize(points.new_zeros(int(classes.max()) + 1, points.shape[1]).index_add_(0, classes, points))
    cosines = points @ means.T
    return cosines.amax(1) - cosines.gather(1, classes[:, None])[:, 0]


def _outputs_after_refit(network: Network, held: Scored) -> Tensor | None:
    """Return the head's leave-one-out outputs for the validation rows that it was refitted to.

    Sure rows crowd into a narrow band of probabilities, which a refit shifts, so only its own outputs can bound a set.
    """
    left_out = network.head.held_out
    if not (left_out and len(network.validation_outputs)) or left_out.validation:
        return None
    ordered, order = left_out.rows.sort()
    places = order[torch.searchsorted(ordered, held.rows).clamp(max=len(order) - 1)]
    outputs = left_out.scores[places].float() + network.head.output_shift.cpu()
    return outputs.where((left_out.rows[places] == held.rows)[:, None], held.outputs)


def _score_training(network: Network, train: Labelled, held: Scored | None) -> tuple[Scored, Tensor]:
    """Return ``held`` and then the other training rows, and which of all those have outputs that never saw them."""
    left_out = network.head.held_out
    left_out = None if left_out is None or left_out.validation else left_out
    others = torch.ones(len(train.ids), dtype=torch.bool) if held is None else ~torch.isin(train.inputs.rows, held.rows)
    if left_out and 2 * len(left_out.rows) > min(len(others), SCORED_ROWS):
        # A head that can leave a row out may well interpolate it, and then only wild targets tell anything in sample.
        wild = network.task.outlier_mask(train.inputs.require_targets())
        others &= torch.isin(train.inputs.rows, left_out.rows) | wild
    if not others.any():
        assert held is not None
        return held, torch.ones(len(held.ids), dtype=torch.bool)
    places = others.nonzero()[:, 0]
    rest = Labelled(train.inputs.select(places), train.features.select(places), _taken(train.ids, places)).scorable
    rows, features = rest.inputs.rows, rest.features.apply(lambda x: x)
    unseen = torch.isin(rows, left_out.rows) if left_out else torch.zeros_like(rows).bool()
    outputs = torch.empty(len(rows), network.task.n_outputs)
    if left_out:
        ordered, order = left_out.rows.sort()
        outputs[unseen] = left_out.scores[order[torch.searchsorted(ordered, rows[unseen])]].float()
    if not unseen.all():
        outputs[~unseen] = Examples.of(features[~unseen]).apply(network.head).float().cpu()
    signals = torch.zeros(len(rows), held.signals.shape[1] if held else 0)
    scored = Scored(list(rest.ids), rows, rows, rest.inputs.require_targets(), features.float().cpu(), outputs, signals)
    if held is None:
        return scored, unseen
    return Scored.joined([held, scored]), torch.cat([torch.ones(len(held.ids), dtype=torch.bool), unseen])


def with_features_of(held: Scored, train: Labelled) -> Scored:
    """Return rows that folds held out, with the features of the final network, whose scaling is its own."""
    return replace(held, features=replace(train.features, rows=held.rows).apply(lambda x: x.float().cpu()))


def _affordable(task: Task) -> int:
    return max(200, KEPT_OUTPUTS // task.n_outputs)


def _taken(ids: Sequence[str], places: Tensor) -> list[str]:
    return [ids[place] for place in places.tolist()]
