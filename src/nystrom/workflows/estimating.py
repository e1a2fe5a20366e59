"""The estimate that ends a fit: from its validation rows, or by cross-validation where those are few."""

import logging
from collections.abc import Callable
from dataclasses import replace

import torch

from nystrom.core.errors import InputError
from nystrom.core.messages import counted, hushed
from nystrom.core.progress import track
from nystrom.model.assessment import Scored
from nystrom.model.network import Network
from nystrom.training import DataModule, KernelModule
from nystrom.training.assessing import assess, held_out_rows
from nystrom.training.datamodule import ENOUGH_HELD_OUT
from nystrom.uncertainty.estimates import Estimate

log = logging.getLogger("nystrom")

FOLDS = 5
#: Each fold tunes the backbone again. Two halves together cost as much as the fit itself.
TUNED_FOLDS = 2

#: Fits a blank copy of the model to a fold.
FitFold = Callable[[DataModule], KernelModule]


def assess_fit(module: KernelModule, fit_fold: FitFold) -> Estimate | None:
    """Give the module's network its evidence, and return its score on the rows that were held out for that."""
    data, network = module.data, module.network
    # A fit within a fit cannot share its ranks.
    n_folds = TUNED_FOLDS if network.schema.blocks and not network.backbone.untouched else FOLDS
    by_folds = _cross_fit(data, n_folds, fit_fold) if data.needs_folds and module.world.size == 1 else None
    if by_folds and not network.backbone.untouched and "val" not in data.selections:
        by_folds = _with_their_temperature(by_folds, network, module.metric)
    if assess(network, data, module.feed, by_folds) is None:
        log.info("No labelled row could be held out, so there is no estimate. Label more, or set --data.val_fraction.")
    return network.evidence.estimate(network.task, module.headline)


def _cross_fit(data: DataModule, n_folds: int, fit_fold: FitFold) -> Scored | None:
    """Fit one fold after another, until enough rows have been held out. Those with most training rows go first."""
    folds, count = [], 0
    for fold in sorted(data.folds(n_folds), key=lambda each: -len(each.selections["train"].index)):
        if count < ENOUGH_HELD_OUT:
            folds.append(fold)
            count += len(fold.selections["test"].index)
    if folds:
        log.info("Fitting %s for the estimate. --model.assess false skips that.", counted(len(folds), "fold"))
    parts = []
    try:
        for fold in track(folds, "Cross-validating"):
            with hushed():
                module = fit_fold(fold)
            held = held_out_rows(module.network, fold, module.feed, "test")
            # Each fold has its own scaling and gap flags, so the final network supplies the features.
            parts.append(replace(held, features=torch.empty(len(held.ids), 0)))
    except InputError as error:
        log.info("The model cannot be cross-validated, since on a part of the labels: %s", error)
        return None
    return Scored.joined(parts) if parts else None


def _with_their_temperature(held: Scored, network: Network, metric: str | None) -> Scored:
    """A trained backbone has learnt its labels by heart, so only the folds can tell how sure to be."""
    targets = network.task.dense(held.targets).float()
    factor = network.task.inverse_temperature(held.outputs, targets)
    if factor != 1:
        network.head.output_scale.mul_(factor)
        network.head.output_shift.mul_(factor)
    if thresholds := network.task.tune_thresholds(metric, held.outputs * factor, targets):
        network.set_thresholds(thresholds)
    return replace(held, outputs=held.outputs * factor)
