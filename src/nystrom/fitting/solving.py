"""Solving a head on encoded rows: with any class names and spread labels, and again with the validation rows."""

from dataclasses import replace

import torch

from nystrom.core.messages import hushed
from nystrom.core.precision import float32_products
from nystrom.core.slots import parts_of
from nystrom.core.sources import Excerpt
from nystrom.examples import Examples
from nystrom.features import FeatureMap
from nystrom.few_labels.names import NamedRows
from nystrom.few_labels.soft_labels import add_soft_labels
from nystrom.fitting.calibration import calibrate_on_soft_labels
from nystrom.fitting.feed import Feed
from nystrom.fitting.settings import ModelSettings
from nystrom.heads.base import Head, fit_head
from nystrom.solvers.out_of_fold import OutOfFold, predict_validation

#: A backbone that is about to change is not worth running over more rows than this.
TRAINABLE_START_ROWS = 4096


@float32_products()
def solve(
    settings: ModelSettings, feed: Feed, features: Examples, keep_metric: bool = False, *, refits: bool = False
) -> OutOfFold | None:
    """Weigh the classes, spread the labels over any unlabelled rows, and fit the head to the result."""
    network, head = feed.network, feed.network.head
    features = replace(features, column_ids=network.column_ids, index_features=network.index_features)
    features = replace(features, time_features=network.time_features)
    features = features.weighted(settings.class_weight)
    named = feed.names.named_rows(feed.encoder, feed.inputs["train"], features) if feed.names else None
    labelled = named.after(features) if named else features
    soft = add_soft_labels(labelled, settings.class_prior, named, calibrate=head.solved)
    if soft or named:
        feed.replace_labels(soft.examples if soft else labelled, named)
    if soft is None:
        own = fit_head(head, _without_idle_pool(labelled, head), keep_metric)
        return _without_named_rows(own, named) if own and named else own
    # What the head holds out itself are mostly guesses, and so tells how well it copies those.
    against_guesses = fit_head(head, soft.examples, keep_metric)
    if head.solved and not (features.validation or refits):
        calibrate_on_soft_labels(head, soft, against_guesses)
    return predict_validation(head, features.validation) if head.solved else None


def solve_with_validation(settings: ModelSettings, feed: Feed, inputs: Examples) -> OutOfFold | None:
    network, validation = feed.network, feed.inputs["val"]
    joined = replace(inputs.joined(validation), validation=None)
    own = solve(
        settings, feed, feed.encoder.encode(replace(joined, held_back=torch.arange(len(joined)) >= len(inputs)))
    )
    assert own is not None
    # Copies were merged into one row, whose output they share. Outliers were left out, and are predicted as new rows.
    held = own.select(~own.data.usable)
    hashes, known = validation.hashes(), replace(validation, rows=held.data.rows).hashes()
    outputs = held.outputs.new_zeros(len(validation), network.task.n_outputs)
    found = torch.isin(hashes, known)
    outputs[found] = held.outputs[known.argsort()[torch.searchsorted(known.sort().values, hashes[found])]]
    if not found.all():
        outputs[~found] = feed.encoder.encode(validation.select(~found)).apply(network.head).cpu()
    network.keep_validation(validation, outputs.to(network.device))
    return own


def refit(settings: ModelSettings, feed: Feed, *, keep_metric: bool) -> OutOfFold | None:
    """Fit the head again with the validation rows too.

    Args:
        keep_metric: Only solve again. That is not enough for later rows or other groups, which may have new categories.
    """
    inputs = feed.training(settings.use_unlabeled)
    assert inputs.validation is not None
    inputs = replace(inputs.joined(inputs.validation), validation=None)
    if not (keep_metric or feed.network.backbone.trainable):
        feed.network.fit_scaling(inputs)
        feed.encoder = replace(feed.encoder)
    head = feed.network.head
    earlier = head.output_scale.clone()
    with hushed():
        own = solve(settings, feed, feed.encoder.encode(inputs), keep_metric, refits=True)
    if not inputs.task.log_outputs:
        return own
    # The temperature may come from predictions of before the refit, so the logits keep their scale.
    factor = float((earlier / head.output_scale).mean())
    head.output_scale.copy_(earlier)
    return own and own.scaled(factor)


def encoded_sample(data: Examples) -> Examples:
    """Return a stratified sample, encoded once. It has unlabelled rows only if it has every labelled one."""
    rows = data.candidates()[:TRAINABLE_START_ROWS].sort().values
    return replace(
        data.select(torch.isin(data.rows, rows)),
        source=Excerpt(rows, replace(data, rows=rows).apply(lambda x: x)),
        unlabeled=data.unlabeled[torch.isin(data.unlabeled, rows)],
        validation=data.validation and encoded_sample(data.validation),
    )


def _without_named_rows(own: OutOfFold, named: NamedRows) -> OutOfFold | None:
    """Only real labels may calibrate and score a model."""
    if own.method not in ("leave_one_out", "cross_validation"):
        return own
    real = own.select(~torch.isin(own.data.rows, named.rows))
    return OutOfFold.of(real.data, real.outputs, own.method) if len(real.data) else None


def _without_idle_pool(data: Examples, head: Head) -> Examples:
    """Where guesses were dropped, give the model of the labels alone, unless more landmarks were asked for."""
    needed = any(part.least_rows > len(data) for part in parts_of(head, FeatureMap))
    idle = len(data.unlabeled) and len(data.strata.unique()) > 1 and not needed
    return replace(data, unlabeled=data.unlabeled[:0]) if idle else data
