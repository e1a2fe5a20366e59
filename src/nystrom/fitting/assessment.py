"""Filling a fitted network's ``CalibrationData``: from its training rows, and from rows that were held out."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from nystrom.core.messages import listed, notice, warn
from nystrom.core.precision import float32_products
from nystrom.core.sources import Stacked
from nystrom.data import Rows
from nystrom.data.rows.mixed import plain_columns
from nystrom.examples import Examples
from nystrom.fitting.data import SplitData
from nystrom.fitting.feed import Feed
from nystrom.kernels.transforms import suits_unit_length
from nystrom.model.calibration_data import LABELLING_ADVICE, CalibrationData
from nystrom.solvers.out_of_fold import OutOfFold

#: The most training rows that are kept, and the most bytes of them.
SAMPLE_ROWS, SAMPLE_BYTES = 4096, 2**21
#: The most rows that are scored, held out or not, and the most numbers of their features.
SCORED_ROWS, SCORED_NUMBERS = 20_000, 2**24
#: The most outputs that are kept of the held-out rows, and of the suspects.
KEPT_OUTPUTS = 2**18
SUSPECT_SHARE, LEAST_SUSPECTS = 0.05, 30


@torch.no_grad()
@float32_products()
def keep_calibration_data(feed: Feed, data: SplitData, held_out: OutOfFold | None, own: OutOfFold | None) -> None:
    """Keep what estimates, sets and intervals, novelty and explanations need.

    Args:
        held_out: Calibrated predictions for the validation rows, or those of cross-validation.
        own: The head's calibrated predictions for its own training rows, if it has any.
    """
    train = feed.training(use_unlabeled=False)
    own = own if own and own.method in ("leave_one_out", "cross_validation") else None
    if held_out is None:
        notice("No labelled row could be held out, so there is no estimate. Label more, or set --data.val_fraction.")
        _keep_sample(feed, train)
        _keep_suspects(feed, _predict_training(feed, train, own))
    elif held_out.method == "cross_validation":
        train = train.joined(train.validation) if train.validation else train
        _keep_sample(feed, train)
        _keep_held_out(feed, replace(held_out, data=replace(held_out.data, source=train.source)), train, own)
    else:
        shares_rows = data.shares_training_source("val")
        after_refit = own if shares_rows and own and data.leave_one_out_is_valid(own.data) else None
        held_out = with_novelty_signals(feed, held_out)
        if train.validation and not data.rows_are_independent and feed.kept_outputs("val") is not None:
            # The model has learned from the latest rows or the other groups too, which the rest cannot stand for.
            _keep_sample(feed, train.joined(train.validation))
        _keep_held_out(feed, held_out, train, own, after_refit, shares_rows)
    feed.network.evidence.to(feed.network.device)


def keep_no_labels(feed: Feed) -> None:
    """End a fit from class names alone, which has no row to keep and no estimate."""
    network = feed.network
    network.evidence.fill("baseline", torch.zeros(network.task.n_outputs, device=network.device))
    if "val" in feed.inputs:
        notice("The validation rows score the model, but ranges and explanations need labelled training rows.")
        return
    warn(f"There are no labels, so this model's accuracy is not known. {LABELLING_ADVICE}")
    if not network.head.solved:
        warn("Without labels, a head that needs epochs cannot be calibrated. Its confidence is too high.")


def warn_of_unlabelled_classes(feed: Feed) -> None:
    """Name the classes that have only their name, where others have labels."""
    if not feed.class_names:
        return
    seen = set(torch.cat([feed.inputs[name].strata for name in ("train", "val") if name in feed.inputs]).tolist())
    if seen and (names := [name for index, name in enumerate(feed.network.classes) if index not in seen]):
        warn(
            f"No row is labelled {listed(names)}. Such a class is predicted from its name alone, "
            "and scores and ranges do not cover it. Label a few rows of each."
        )


@torch.no_grad()
@float32_products()
def with_novelty_signals(feed: Feed, held_out: OutOfFold) -> OutOfFold:
    """Measure how far held-out rows are from the network's training rows, of which it keeps a sample."""
    network = feed.network
    _keep_sample(feed, feed.training(use_unlabeled=False))
    held_out = held_out.select(_affordable_positions(feed, held_out.data))
    anchors = network.sample_features().flatten(1)
    plain = replace(held_out.data, source=plain_columns(held_out.data.source))
    signals = []
    for positions, features in feed.encoder.encode(held_out.data).chunks():
        excess: Tensor | float = 0.0
        if network.columns.fitted:
            excess = network.columns.excess(plain.read(plain.rows[positions]).to(network.device))
        outputs = held_out.outputs[positions].to(features)
        signals.append(network.evidence.novelty.signals(features.flatten(1), outputs, anchors, excess))
    return replace(held_out, signals=torch.cat(signals).float().cpu())


def _keep_sample(feed: Feed, train: Examples) -> None:
    """Start the calibration data afresh, with the training rows to which new ones are compared."""
    network = feed.network
    network.evidence = kept = CalibrationData()
    is_table = network.schema.kind == "table"
    stored = train if is_table else feed.encoder.encode(train)
    row_bytes = stored.width * (4 if is_table else 2)
    count = min(SAMPLE_ROWS, max(SAMPLE_BYTES // row_bytes, 4 * len(network.classes), 32))
    sample = train.at_most(count)
    values = stored.at_most(count).apply(lambda x: x.cpu())
    # Gaps are stored as the largest number, which is an outlier too, because a checkpoint may hold no NaN.
    gap = torch.finfo(torch.float32).max
    finite = values.nan_to_num(gap) if is_table else values.bfloat16()
    if network.schema.blocks and network.schema.columns:
        kept.fill("plain_inputs", plain_columns(sample.source)[sample.rows].nan_to_num(gap))
    kept.sample.keep(_ids(sample), sample.require_targets(), finite)
    kept.fill("baseline", network.task.baseline(train.require_targets(), train.weights))
    # In wide features that are no table's, directions tell the classes.
    if not is_table and network.task.prefers_unit_length and suits_unit_length(stored):
        kept.novelty.fit_classes(values.flatten(1).float(), sample.strata)
    kept.to(network.device)


def _keep_held_out(
    feed: Feed,
    held: OutOfFold,
    train: Examples,
    own: OutOfFold | None,
    after_refit: OutOfFold | None = None,
    held_is_training: bool = True,
) -> None:
    """Keep the held-out predictions, their conformal scores and their novelty, and then the suspects."""
    kept, task = feed.network.evidence.cpu(), feed.network.task
    others = train.select(~torch.isin(train.rows, held.data.rows)) if held_is_training else train
    parts = [held, *_predict_training(feed, others, own)]
    errors = _errors_in_spreads(feed, parts) if task.has_spread else [_errors(part) for part in parts]

    scores = errors[0].clone()
    if after_refit and task.log_outputs:
        # Sure rows crowd into a narrow band of probabilities, which a refit shifts. So its own outputs bound the sets.
        seen = torch.isin(held.data.rows, after_refit.data.rows)
        outputs = after_refit.outputs[after_refit.positions_of(held.data.rows[seen])].float()
        scores[seen] = task.nonconformity(outputs, held.data.require_targets()[seen])
    kept.conformal.keep(scores)
    assert held.signals is not None
    kept.novelty.calibrate(held.signals, held.outputs)

    positions = _drawn(held.data, _affordable_outputs(train))
    sample = held.select(positions)
    kept.held_out.keep(_ids(sample.data), sample.data.require_targets(), sample.outputs.float())
    kept.fill("groups", positions if sample.data.groups is None else sample.data.groups)
    if (weights := _own_weights(feed, train, sample)) is not None:
        kept.fill("weights", weights)
    first = 0 if held_is_training else 1
    _keep_suspects(feed, parts[first:], errors[first:])


def _own_weights(feed: Feed, train: Examples, held: OutOfFold) -> Tensor | None:
    """Return the weights that the user gave the held-out rows. Their own are multiplied by those of the classes."""
    given = train if held.method == "cross_validation" else feed.inputs["val"]
    return None if given.weights is None else given.weights[given.positions_of(held.data.rows)]


def _predict_training(feed: Feed, train: Examples, own: OutOfFold | None) -> list[OutOfFold]:
    """Return outputs for a sample of the training rows: the head's ``own`` where it has them, and else in sample."""
    if not train:
        return []
    if own and 2 * len(own.data) > min(len(train), SCORED_ROWS):
        # A head that can leave a row out may well interpolate it, and then only outliers tell anything in sample.
        outliers = train.task.outlier_mask(train.require_targets())
        train = train.select(torch.isin(train.rows, own.data.rows) | outliers)
    train = train.select(_affordable_positions(feed, train)) if train else train
    unseen = torch.isin(train.rows, own.data.rows if own else train.rows[:0])
    parts = []
    if own and (rows := train.select(unseen)):
        parts.append(OutOfFold(rows, own.outputs[own.positions_of(rows.rows)], own.method))
    if rows := train.select(~unseen):
        parts.append(OutOfFold(rows, feed.encoder.encode(rows).apply(feed.network.head).cpu(), "in_sample"))
    return parts


def _errors(part: OutOfFold) -> Tensor:
    return part.data.task.nonconformity(part.outputs.float(), part.data.require_targets())


def _errors_in_spreads(feed: Feed, parts: list[OutOfFold]) -> list[Tensor]:
    """Fit the models of the errors' size and shape, and return each part's errors in units of that size."""
    kept, task = feed.network.evidence, feed.network.task
    spread = kept.conformal.spread
    features = _features(feed, parts)
    outputs = torch.cat([part.outputs.float() for part in parts])
    errors = torch.cat([_errors(part) for part in parts])
    unseen = torch.cat([torch.full((len(part.data),), part.method != "in_sample") for part in parts])
    # Errors on rows that the fit saw are smaller, so those rows are used only where there are too few others.
    used = unseen if unseen.float().mean() > 0.5 else torch.ones_like(unseen)
    spreads = errors.clone()
    spreads[used] = spread.fit(features[used], outputs[used], errors[used])
    spreads[~used] = spread(features[~used], outputs[~used])
    targets = torch.cat([part.data.require_targets() for part in parts])
    residuals = (targets - task.predictive_mean(outputs)) / spreads
    counts = feed.network.schema.objective == "poisson" and not (targets % 1).any()
    zeros = (targets == 0) & (targets >= 0).all(0)
    kept.residuals.fit(outputs[unseen], residuals[unseen], zeros[unseen], len(parts[0].data), whole=counts)
    return list((errors / spreads).split([len(part.data) for part in parts]))


def _keep_suspects(feed: Feed, parts: list[OutOfFold], errors: list[Tensor] | None = None) -> None:
    """Keep the training rows whose targets agree least with their outputs."""
    if not parts:
        return
    kept, task = feed.network.evidence, feed.network.task
    targets = torch.cat([part.data.require_targets() for part in parts])
    outputs = torch.cat([part.outputs.float() for part in parts])
    doubts = torch.cat(errors or [_errors(part) for part in parts]).amax(1)
    if kept.novelty.by_classes and task.log_outputs and parts[-1].method == "in_sample":
        # A head bends to the wrong labels that it was fitted to, and a class's mean hardly does.
        gaps = _gaps_to_class_means(_features(feed, parts).flatten(1), task.strata(targets))
        doubts = doubts / doubts.std().clamp(min=1e-12) + gaps / gaps.std().clamp(min=1e-12)
    count = min(max(int(SUSPECT_SHARE * len(doubts)), LEAST_SUSPECTS), _affordable_outputs(parts[0].data))
    worst = doubts.argsort(descending=True, stable=True)[:count]
    ids = [name for part in parts for name in _ids(part.data)]
    kept.suspects.keep([ids[position] for position in worst.tolist()], targets[worst], outputs[worst])


def _gaps_to_class_means(features: Tensor, classes: Tensor) -> Tensor:
    """Return by how much each row's cosine with its own class's mean falls short of that with the nearest."""
    points = normalize(features - features.mean(0))
    means = normalize(points.new_zeros(int(classes.max()) + 1, points.shape[1]).index_add_(0, classes, points))
    cosines = points @ means.T
    return cosines.amax(1) - cosines.gather(1, classes[:, None])[:, 0]


def _features(feed: Feed, parts: list[OutOfFold]) -> Tensor:
    return torch.cat([feed.encoder.encode(part.data).apply(lambda x: x.float().cpu()) for part in parts])


def _affordable_positions(feed: Feed, data: Examples) -> Tensor:
    width = feed.encoder.encode(data).width
    return _drawn(data, min(SCORED_ROWS, max(1000, SCORED_NUMBERS // width)))


def _affordable_outputs(data: Examples) -> int:
    return max(200, KEPT_OUTPUTS // data.n_outputs)


def _drawn(data: Examples, count: int) -> Tensor:
    return torch.randperm(len(data), generator=data.generator())[:count].sort().values


def _ids(data: Examples) -> list[str]:
    # Unlabelled rows come after the labelled ones.
    rows = data.source.sources[0] if isinstance(data.source, Stacked) else data.source
    assert isinstance(rows, Rows)
    return list(rows.subset(data.rows).ids)
