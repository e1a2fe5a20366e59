"""The temperature of a head that was fitted to guessed labels."""

import math

from torch import Tensor

from nystrom.examples import Examples
from nystrom.few_labels.soft_labels import SoftLabels
from nystrom.heads import Head
from nystrom.tasks import Task

#: Least squares gives a class that is absent a score of about this size, either side of zero.
KNEE = 0.03


def calibrate_on_soft_labels(head: Head, soft: SoftLabels) -> None:
    """Set the temperature anew. The solver's own measures agreement with the guesses, which are not the truth."""
    data = soft.examples
    if data.validation:
        head.calibrate(data.validation)
        return
    head.held_out = None
    if len(soft.calibration_rows):
        # A softmax of probabilities is too sure of easy rows and too unsure of hard ones, at any temperature.
        if head.estimates_probabilities:
            head.fill("knee", head.output_scale.new_full((1,), KNEE))
            head.output_scale.fill_(1)
        outputs = Examples(data.source, soft.calibration_rows).apply(head).cpu()
        # A handful of held-out labels may put the accuracy below chance, which no confidence can match.
        accuracy = max(soft.accuracy, 1.1 / data.n_outputs)
        head.output_scale.mul_(data.world.broadcast(_factor_for_confidence(outputs, accuracy, data.task)))


def _factor_for_confidence(outputs: Tensor, confidence: float, task: Task) -> float:
    """Return the inverse temperature at which the mean confidence comes nearest to ``confidence``."""
    from scipy.optimize import minimize_scalar

    def gap(log_factor: float) -> float:
        return abs(float(task.decode(outputs.double() * math.exp(log_factor))[1].mean()) - confidence)

    return math.exp(minimize_scalar(gap, bounds=(-4, 4), method="bounded", options={"xatol": 5e-4}).x)
