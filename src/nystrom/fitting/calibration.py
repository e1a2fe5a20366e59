"""The calibration that ends a fit: a temperature, a shift for a metric that favours rare classes, and thresholds."""

import math

import torch
from torch import Tensor

from nystrom.core.messages import notice
from nystrom.examples import Examples
from nystrom.few_labels.soft_labels import SoftLabels
from nystrom.heads import Head
from nystrom.model.network import Network
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.tasks import Task

#: Least squares gives a class that is absent a score of about this size, either side of zero.
LOG_THRESHOLD = 0.03


def calibrate(network: Network, held_out: OutOfFold | None, metric: str | None) -> tuple[float, Tensor]:
    """Calibrate the network by its ``held_out`` predictions. Return the factor and the shift that its outputs gain."""
    head, task = network.head, network.task
    shift = torch.zeros(task.n_outputs)
    if held_out is None:
        return 1.0, shift
    head.set_temperature(held_out)
    outputs = held_out.calibrated().outputs
    targets = task.dense(held_out.data.require_targets()).to(outputs)
    if metric and (towards_rare := task.shift_for(metric, outputs, targets)) is not None and towards_rare.any():
        notice(f"For {metric} the outputs lean towards rare classes, whose probabilities are thus too high.")
        shift = towards_rare.float()
        head.output_shift.add_(shift.to(head.output_shift))
    if thresholds := task.tune_thresholds(metric, outputs, targets):
        network.set_thresholds(thresholds)
    return held_out.inverse_temperature, shift


def calibrate_on_soft_labels(head: Head, soft: SoftLabels, against_guesses: OutOfFold | None) -> None:
    """Where no label is held out, make the mean confidence on unseen rows the accuracy that spreading expects."""
    data = soft.examples
    if not len(soft.calibration_rows):
        head.set_temperature(against_guesses)
        return
    if head.estimates_probabilities:
        # A softmax of probabilities is too sure of easy rows and too unsure of hard ones, at any temperature.
        head.fill("knee", head.output_scale.new_full((1,), LOG_THRESHOLD))
    else:
        head.set_temperature(against_guesses)
    outputs = Examples(data.source, soft.calibration_rows).apply(head).cpu()
    # A handful of held-out labels may put the accuracy below chance, which no confidence can match.
    accuracy = max(soft.accuracy, 1.1 / data.n_outputs)
    factor = data.world.broadcast(_factor_for_confidence(outputs, accuracy, data.task))
    head.output_scale.mul_(factor)


def _factor_for_confidence(outputs: Tensor, confidence: float, task: Task) -> float:
    """Return the inverse temperature at which the mean confidence comes nearest to ``confidence``."""
    from scipy.optimize import minimize_scalar

    def gap(log_factor: float) -> float:
        return abs(float(task.decode(outputs.double() * math.exp(log_factor))[1].mean()) - confidence)

    return math.exp(minimize_scalar(gap, bounds=(-4, 4), method="bounded", options={"xatol": 5e-4}).x)
