"""One fit: ``start``, any number of epochs, then ``finish``. The command, Lightning and the estimators all call it."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import notice
from nystrom.core.precision import float32_products
from nystrom.core.slots import parts_of
from nystrom.core.sources import Excerpt
from nystrom.examples import Examples
from nystrom.features import FeatureMap
from nystrom.few_labels.soft_labels import add_soft_labels
from nystrom.heads import Head
from nystrom.model.fine_tuning import fine_tune
from nystrom.model.network import Network
from nystrom.solvers.held_out import ScoredRows
from nystrom.tasks import PerClass
from nystrom.uncertainty.temperature import calibrate_on_soft_labels

#: A backbone that is about to change is not worth running over more rows than this.
TRAINABLE_START_ROWS = 4096

#: Turns examples of raw inputs into examples of the features that the head sees.
Encode = Callable[[Examples], Examples]


@dataclass(frozen=True)
class FitOptions:
    """How the labels are used. ``KernelModule`` describes each."""

    class_weight: PerClass | None = None
    class_prior: PerClass | None = None
    use_unlabeled: bool = True
    metric: str | None = None
    backbone_learning_rate: float | None = None


def start(network: Network, inputs: Examples, options: FitOptions, encode: Encode) -> Examples | None:
    """Initialise the scaling, any backbone that is tuned first, the landmarks, the closed form and its temperature.

    Returns:
        The soft-labelled examples that epochs should train on, if labels were spread.
    """
    backbone = network.eval().backbone
    if not options.use_unlabeled:
        inputs = replace(inputs, unlabeled=inputs.unlabeled[:0])
    network.fit_scaling(inputs)
    if backbone.tunes_first:
        fine_tune(network, inputs, options.backbone_learning_rate)

    if backbone.trainable:
        _warm_up_batch_norm(network, inputs)
        features = _encoded_sample(replace(encode(inputs), backbone_trainable=True))
    else:
        features = _with_column_ids(encode(inputs), network.column_ids)
    soft = start_head(network.head, features, options)
    if backbone.trainable:
        network.keep_landmarks(inputs.source)
    return soft


@float32_products()
def start_head(head: Head, features: Examples, options: FitOptions) -> Examples | None:
    """Weigh the classes, spread the labels over any unlabelled rows, and initialise the head on the result."""
    features = features.weighted(options.class_weight)
    soft = add_soft_labels(features, options.class_prior, calibrate=head.solved)
    head.initialize(soft.examples if soft else _without_idle_pool(features, head))
    if soft and head.solved:
        calibrate_on_soft_labels(head.eval(), soft)
    return soft.examples if soft else None


def finish(
    network: Network, metric: str | None = None, *, trained: bool = False, validation: Examples | None = None
) -> ScoredRows | None:
    """Make the network ready to predict, and return its held-out predictions, if it has any.

    Args:
        metric: What the predictions should be best by, where that takes a shift of the outputs.
        trained: Whether epochs have changed the weights, so that the start's temperature no longer holds.
        validation: Encoded rows on which to set it again.
    """
    head = network.eval().head
    if not all(tensor.isfinite().all() for tensor in head.state_dict().values()):
        fix = "Training diverged: lower --model.learning_rate" if trained else "Scale the inputs and targets down"
        raise InputError(f"The weights are not finite. {fix}.")
    if trained:
        head.held_out = None
    if trained and validation:
        head.calibrate(validation)
    held = head.held_out
    if held and metric and (shift := network.task.shift_for(metric, held.scores, held.targets)) is not None:
        head.output_shift.add_(shift.to(head.output_shift))
        if shift.any():
            notice(f"For {metric} the outputs lean towards rare classes, whose probabilities are thus too high.")
    if held and (thresholds := network.task.tune_thresholds(metric, held.scores, held.targets)):
        network.set_thresholds(thresholds)
    return held


def refit(network: Network, inputs: Examples, options: FitOptions, encode: Encode, *, independent: bool) -> None:
    """Solve again under the same metric with the validation rows too, which must be rows of the training source.

    They can no longer score the model then, so the network keeps the outputs that it gave them before.

    Args:
        independent: Any groups are only copies of a row, which the head leaves out together.
    """
    held = inputs.validation
    assert held is not None
    network.keep_validation(held, encode(held).apply(network.head))
    held_out, pool = network.head.held_out, inputs.unlabeled if options.use_unlabeled else inputs.unlabeled[:0]
    everything = replace(inputs.joined(held), validation=None, unlabeled=pool, keep_metric=True)
    start_head(network.head, _with_column_ids(encode(everything), network.column_ids), options)
    network.head.held_out = network.head.held_out if independent or held.groups is None else held_out
    finish(network, options.metric)


def fit(network: Network, inputs: Examples, options: FitOptions) -> ScoredRows | None:
    """Fit without epochs, and return the held-out predictions."""
    start(network, inputs, options, lambda data: data.mapped(network.embed))
    return finish(network, options.metric)


def _without_idle_pool(data: Examples, head: Head) -> Examples:
    """Where guesses were dropped, give the model of the labels alone, unless more landmarks were asked for."""
    needed = any(part.least_rows > len(data) for part in parts_of(head, FeatureMap))
    idle = len(data.unlabeled) and len(data.strata.unique()) > 1 and not needed
    return replace(data, unlabeled=data.unlabeled[:0]) if idle else data


def _with_column_ids(data: Examples, column_ids: Tensor | None) -> Examples:
    validation = data.validation and _with_column_ids(data.validation, column_ids)
    return replace(data, column_ids=column_ids, validation=validation)


def _warm_up_batch_norm(network: Network, inputs: Examples) -> None:
    """Fresh batch norm would give other features at the first step than those that the head was started on."""
    if not network.backbone.pretrained:
        torch.optim.swa_utils.update_bn([inputs.sample(256).to(network.device)], network.backbone)
    inputs.world.broadcast_state(network.backbone)


def _encoded_sample(data: Examples) -> Examples:
    """Return a stratified sample, encoded once. It has unlabelled rows only if it has every labelled one."""
    rows = data.candidates()[:TRAINABLE_START_ROWS].sort().values
    return replace(
        data.select(torch.isin(data.rows, rows)),
        source=Excerpt(rows, replace(data, rows=rows).apply(lambda x: x)),
        unlabeled=data.unlabeled[torch.isin(data.unlabeled, rows)],
        validation=data.validation and _encoded_sample(data.validation),
    )
