"""How good a model is: in a sentence, as an estimate, and as a table of scores."""

import torch
from torch import Tensor

from nystrom.reports.model import rounding
from nystrom.reports.model.charts import Sheet
from nystrom.reports.model.rows import Predicted
from nystrom.tasks import Classification, MultiLabel, Task
from nystrom.uncertainty.estimates import Estimate

MEANINGS = {
    "accuracy": "The share of rows that are right.",
    "balanced_accuracy": "The same, with every class counting alike.",
    "macro_f1": "Precision and recall in one, with every class counting alike.",
    "micro_f1": "Precision and recall in one, over all labels together.",
    "auc": "How often a row of a class ranks above a row of another.",
    "average_precision": "The mean precision over all levels of recall.",
    "loss": "The log loss of the probabilities. Lower is better.",
    "brier": "The squared error of the probabilities, summed over the classes. Lower is better.",
    "calibration_error": "The mean gap between confidence and accuracy. Lower is better.",
    "rmse": "The root mean squared error, which large errors dominate.",
    "mae": "The mean absolute error.",
    "r2": "The share of the variance that is explained.",
    "deviance": "The mean deviance of the objective. Lower is better.",
}
BINARY_BRIER = " Of two classes it is twice what scikit-learn gives."


def in_a_sentence(task: Task, rows: Predicted, baseline: Tensor, target: str) -> str:
    """Say how good the predictions are, to a reader who knows no metric."""
    sentence = _by_rows(task, rows, baseline, target)
    return sentence if rows.weights is None else f"{sentence} That counts each row once; the scores follow the weights."


def _by_rows(task: Task, rows: Predicted, baseline: Tensor, target: str) -> str:
    if isinstance(task, Classification):
        return _of_classes(task, rows, baseline, target)
    if isinstance(task, MultiLabel):
        true, given = rows.targets > 0, task.decode(rows.outputs)[0] > 0
        return _found_and_right("the true labels", true, given)
    if task.n_outputs > 1:
        explained = max(0.0, task.measure("r2", rows.outputs, rows.targets))
        return f"The model explains {rounding.percent(explained)} of the variance of {target}, on average."
    errors = [task.measure("mae", each, rows.targets) for each in (rows.outputs, baseline.expand_as(rows.outputs))]
    ours, trivial = rounding.scores("mae", *errors)
    return f"The model misses {target} by {ours} on average. Always predicting the mean would miss by {trivial}."


def _of_classes(task: Classification, rows: Predicted, baseline: Tensor, target: str) -> str:
    predicted, majority = rows.outputs.argmax(1), int(baseline.argmax())
    ours = rounding.percent(int((rows.targets == predicted).sum()), len(predicted))
    trivial = rounding.percent(int((rows.targets == majority).sum()), len(predicted))
    sentence = (
        f"The model predicts {target} correctly for {ours} of the rows. "
        f"Always answering “{task.classes[majority]}” would be right for {trivial}."
    )
    true = rows.targets == task.positive
    if task.n_outputs != 2 or not true.any():
        return sentence
    wanted = f"the rows that are “{task.classes[task.positive]}”"
    return f"{sentence} {_found_and_right(wanted, true, predicted == task.positive)}"


def _found_and_right(wanted: str, true: Tensor, flagged: Tensor) -> str:
    right = int((true & flagged).sum())
    if not right:
        return f"The model finds none of {wanted}."
    recall, precision = (rounding.percent(right, int(each.sum())) for each in (true, flagged))
    return f"The model finds {recall} of {wanted}, and {precision} of those that it flags are right."


def with_interval(task: Task, estimate: Estimate, noun: str) -> str:
    """Give the estimate on some rows, which ``noun`` names, and say if it cannot be told from the baseline."""
    figures = estimate.value, estimate.low, estimate.high, estimate.baseline
    value, low, high, baseline = rounding.scores(estimate.metric, *figures)
    line = (
        f"{estimate.metric} {value} (95% interval {low} to {high}, from {estimate.samples:,} {noun}); "
        f"{task.baseline_name} gives {baseline}."
    )
    doubt = " These rows do not show that the model is better than that."
    return line if estimate.beats_baseline(task) else line + doubt


def score_sheet(task: Task, rows: Predicted, baseline: Tensor) -> Sheet:
    """Return every metric beside the baseline's, and what it means."""
    weights = torch.ones(len(rows.ids)) if rows.weights is None else rows.weights
    ours = task.score(rows.outputs, rows.targets, weights).metrics
    trivial = task.score(baseline.expand_as(rows.outputs), rows.targets, weights).metrics
    # The loss of a regression repeats the RMSE or the deviance.
    left_out = ("samples",) if task.classes else ("samples", "loss")
    names = [name for name in ours if name not in left_out]
    lines = [[name, *rounding.scores(name, ours[name], trivial[name])] for name in names]
    header = ["Metric", "Model", task.baseline_name.capitalize()]
    return Sheet("Scores", header, lines, hints=[_meaning(task, name) for name in names])


def _meaning(task: Task, metric: str) -> str:
    is_binary = isinstance(task, Classification) and task.n_outputs == 2
    if metric == "brier" and is_binary:
        return MEANINGS[metric] + BINARY_BRIER
    if metric == "brier" and isinstance(task, MultiLabel):
        return "The squared error of the probabilities. Lower is better."
    return MEANINGS.get(metric, "")
