"""A whole fit. The command, ``nystrom.fit``, the estimators, ``tune`` and ``compare`` all call ``fit``.

Under a user's own Trainer, ``KernelModule`` calls its two halves, ``start`` and ``finish``, around the epochs.
"""

from dataclasses import replace
from typing import Any

import torch

from nystrom.backbones import Identity
from nystrom.backbones.images.image_text import ImageText
from nystrom.core.checkpoints import is_finite
from nystrom.core.clock import seconds_left, share_of_time, time_limit
from nystrom.core.errors import InputError
from nystrom.core.messages import counted, hushed, notice
from nystrom.core.progress import track
from nystrom.core.threads import sharing_cores
from nystrom.data import Schema
from nystrom.examples import Examples
from nystrom.fitting.assessment import (
    keep_calibration_data,
    keep_no_labels,
    warn_of_unlabelled_classes,
    with_novelty_signals,
)
from nystrom.fitting.calibration import calibrate
from nystrom.fitting.class_names import NameMatcher
from nystrom.fitting.data import SplitData
from nystrom.fitting.encoder import Encoder
from nystrom.fitting.feed import Feed
from nystrom.fitting.fine_tuning import fine_tune
from nystrom.fitting.settings import ModelSettings
from nystrom.fitting.solving import encoded_sample, refit, solve, solve_with_validation
from nystrom.heads.base import Head
from nystrom.model.network import Network
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.splitting.splitter import LEAST_ROWS

#: The share of a time limit that fitting may take. Scoring and calibrating have the rest.
FITTING_SHARE = 0.85


class Epochs:
    """The gradient steps between a fit's start and its finish. This class takes none, and a Trainer overrides it."""

    @property
    def requested(self) -> bool:
        """Whether the user has asked for steps, which the head might not need."""
        return False

    def run(self, feed: Feed, own: OutOfFold | None) -> OutOfFold | None:
        """Train the feed's network. Return the start's ``own`` predictions if they still hold, and else None."""
        return own

    def save(self, held_out: OutOfFold | None = None) -> None:
        """Write the network, if the fit keeps checkpoints. One that is not calibrated yet comes with ``held_out``."""

    def for_fold(self) -> "Epochs":
        """Return the same epochs for a fold of cross-validation, which records nothing."""
        return self


def fit(
    settings: ModelSettings,
    feed: Feed,
    data: SplitData | None = None,
    epochs: Epochs | None = None,
    *,
    resume: bool = False,
) -> None:
    """Fit the feed's network in place.

    Args:
        data: The splits that the feed serves. Without them there is no cross-validation and no refit.
        resume: The network has its start already, from a checkpoint.
    """
    epochs = epochs or Epochs()
    with time_limit(settings.time_limit), sharing_cores():
        at_once = not (resume or epochs.requested) and _takes_validation_rows(settings, feed, data)
        with share_of_time(FITTING_SHARE / _count_fits(settings, feed, data, refits=not at_once)):
            own = None if resume else start(settings, feed, with_validation=at_once)
            own = epochs.run(feed, own)
        finish(settings, feed, own, data, epochs)


def start(settings: ModelSettings, feed: Feed, *, with_validation: bool = False) -> OutOfFold | None:
    """Scale the columns, fine-tune any text encoder, and solve the head. Return its out-of-fold predictions.

    Args:
        with_validation: Solve on the validation rows too, and keep the head's out-of-fold outputs as theirs.
    """
    network, inputs = feed.network.eval(), feed.training(settings.use_unlabeled)
    backbone = network.backbone
    feed.names = feed.names or NameMatcher(
        feed.class_names, ImageText(settings.image_text_model), settings.use_label_names
    )
    # A frozen backbone with random weights must be the same on every rank before any of them encodes.
    inputs.world.broadcast_state(backbone)
    network.fit_scaling(inputs)
    if backbone.tunes_first:
        fine_tune(network, inputs, settings.backbone_learning_rate, feed.names.as_texts(network, inputs))
    if with_validation:
        return solve_with_validation(settings, feed, inputs)
    if not backbone.trainable:
        return solve(settings, feed, feed.encoder.encode(inputs))

    # Fresh batch norm would give other features at the first step than those that the head was started on.
    if not backbone.has_batch_statistics:
        torch.optim.swa_utils.update_bn([inputs.sample(256).to(network.device)], backbone)
    inputs.world.broadcast_state(backbone)
    features = replace(feed.encoder.encode(inputs), backbone_trainable=True)
    held_out = solve(settings, feed, encoded_sample(features))
    network.keep_landmarks(inputs.source)
    return held_out


def finish(
    settings: ModelSettings,
    feed: Feed,
    own: OutOfFold | None,
    data: SplitData | None = None,
    epochs: Epochs | None = None,
) -> None:
    """Predict the held-out rows, refit with them, calibrate, and keep what prediction needs to say how sure it is.

    Args:
        own: The head's own out-of-fold predictions, unless steps have changed it since.
        epochs: Those of each fold. Without them there is no cross-validation.
    """
    network = feed.network.eval()
    if network.evidence.sample.count:
        return  # A finished fit was resumed, and took no step.
    if not is_finite(network.head.state_dict()):
        fix = "Training diverged: lower --model.learning_rate" if own is None else "Scale the inputs and targets down"
        raise InputError(f"The weights are not finite. {fix}.")
    # A model that was refitted before it was stopped has been calibrated too.
    refitted = feed.kept_outputs("val") is not None
    calibrated = refitted and own is None
    validation = feed.predict("val")
    if own is None or own.method == "validation":
        own = validation

    # Leave-one-out flatters a model whose rows depend on each other, or whose backbone has seen their labels.
    # Its temperature must come from validation rows and, where those are few, from folds.
    independent = data is None or data.leave_one_out_is_valid(own.data if own else None)
    leaks = not (independent and network.backbone.untouched)
    calibrates_on_folds = leaks and bool(feed.inputs["train"]) and (own is None or own is not validation)
    folds = None
    if calibrates_on_folds and (settings.assess or not independent):
        with share_of_time(FITTING_SHARE / 2):
            folds = cross_validate(settings, feed, data, epochs, meanwhile=validation or own, calibrate_each=False)

    if not calibrated:
        refits = _refits(settings, feed, data)
        if refits and data and not refitted:
            with share_of_time(FITTING_SHARE):
                own = refit(settings, feed, keep_metric=data.leave_one_out_is_valid()) or own
        held_out = (folds or validation or own) if leaks else own
        factor, shift = calibrate(network, held_out, settings.metric)
        own, validation, folds = (each and each.scaled(factor, shift) for each in (own, validation, folds))
        if refits and validation:
            network.keep_validation(validation.data, validation.outputs)

    warn_of_unlabelled_classes(feed)
    if not feed.inputs["train"]:
        keep_no_labels(feed)
    elif data and settings.assess:
        if not calibrates_on_folds:
            with share_of_time(FITTING_SHARE):
                folds = cross_validate(settings, feed, data, epochs, calibrate_each=True)
        keep_calibration_data(feed, data, folds or validation, own)


def cross_validate(
    settings: ModelSettings,
    feed: Feed,
    data: SplitData | None,
    epochs: Epochs | None,
    *,
    calibrate_each: bool,
    meanwhile: OutOfFold | None = None,
) -> OutOfFold | None:
    """Where few rows are held out, fit blank networks to folds, and pool their predictions.

    Args:
        meanwhile: What calibrates the checkpoint that stands while the folds run.
    """
    # A fit within a fit cannot share its ranks.
    if data is None or epochs is None or feed.encoder.world.size > 1:
        return None
    if not (folds := data.enough_folds(feed.network)):
        return None
    notice(f"Cross-validating on {counted(len(folds), 'fold')}, since few rows are held out.")
    # The folds take longer than the fit did, and stopping them must not lose it.
    epochs.save(meanwhile)
    shared = feed.network.backbone if feed.network.backbone.untouched else None
    predictions: list[OutOfFold] = []
    try:
        for fold in track(folds, "Cross-validating"):
            if seconds_left() < 0 and (predictions or "val" in feed.inputs):
                notice("The time limit has ended cross-validation, so the estimate rests on fewer rows.")
                break
            with hushed(), share_of_time(1 / (len(folds) - len(predictions))):
                network = settings.blank_copy(fold, shared).to(feed.encoder.device)
                fold_feed = fold.serve(replace(feed.encoder, network=network), feed.class_weight)
                fold_feed.names = feed.names
                own = epochs.for_fold().run(fold_feed, start(settings, fold_feed))
                if calibrate_each:
                    calibrate(network, own or fold_feed.predict("val"), settings.metric)
            held_out = fold_feed.predict("test")
            assert held_out is not None
            predictions.append(with_novelty_signals(fold_feed, held_out))
    except InputError as error:
        notice(f"The model cannot be cross-validated, since on a part of the labels: {error}")
        return None
    return OutOfFold.pooled(predictions) if predictions else None


def fit_to_features(head: Head, features: Examples, **settings: Any) -> Feed:
    """Fit a head in place to examples that need no backbone and no scaling. The keywords are ``ModelSettings``."""
    task = features.task
    schema = Schema("features", task.name, list(task.classes), (features.width,), n_targets=task.n_outputs)
    schema = replace(schema, objective=settings.get("objective"))
    splits = {"train": features, "val": features.validation} if features.validation else {"train": features}
    model_settings = ModelSettings(**settings)
    encoder = Encoder(Network(Identity(), head, schema), features.first.device)
    feed = Feed(splits, encoder, model_settings.class_weight)
    fit(model_settings, feed)
    return feed


def _refits(settings: ModelSettings, feed: Feed, data: SplitData | None) -> bool:
    """Whether the model that the fit ends with has learned from the validation rows too."""
    return settings.refit and feed.network.head.gains_from_refit and data is not None and data.has_default_validation


def _count_fits(settings: ModelSettings, feed: Feed, data: SplitData | None, *, refits: bool) -> int:
    """Return how many fits share a time limit: this one, any refit, and the folds, which count as one."""
    return 1 + (refits and _refits(settings, feed, data)) + bool(data and settings.assess and data.needs_folds)


def _takes_validation_rows(settings: ModelSettings, feed: Feed, data: SplitData | None) -> bool:
    """Whether one solve can both learn from the validation rows and score them, so that no refit is needed."""
    network, train = feed.network, feed.training(settings.use_unlabeled)
    if not (data and _refits(settings, feed, data) and network.head.holds_back_rows and data.rows_are_independent):
        return False
    if network.task.flatters_leave_one_out:
        return False
    # Few rows can spare none from learning the metric, and their refit costs little.
    if len(train) < LEAST_ROWS or len(train.unlabeled) or not network.backbone.untouched:
        return False
    # A validation row must not be merged with a training row.
    return not torch.isin(feed.inputs["val"].hashes(), train.hashes()).any()
