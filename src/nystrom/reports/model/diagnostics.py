"""The charts and tables that show where a model's predictions go wrong."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from nystrom.reports.model import thresholds
from nystrom.reports.model.charts import Chart, Exhibit, Series, Sheet
from nystrom.reports.model.rounding import decimals_for, number, percent
from nystrom.tasks import Classification, MultiLabel, Regression, Task
from nystrom.tasks.classification import confusion_matrix

#: The characters of a confusion matrix's counts, and of its header, that fit beside the classes' names on a phone.
MATRIX_CHARACTERS, HEADER_CHARACTERS = 44, 30
#: Of many classes, only the hardest get curves, or are listed.
CURVE_CLASSES, LISTED = 5, 15
CURVE_POINTS, RELIABILITY_BINS = 200, 10
DRAWN_ROWS, REGRESSION_BINS = 1000, 5
DIAGONAL = Series([0, 1], [0, 1], style="guide")


def diagnose(task: Task, outputs: Tensor, targets: Tensor) -> list[Exhibit]:
    """Return the exhibits that suit the task."""
    if isinstance(task, Classification):
        return _of_classes(task, outputs, targets)
    if isinstance(task, MultiLabel):
        return _of_labels(task, outputs, targets)
    means = task.predictive_mean(outputs.double()).numpy()
    decimals = target_decimals(task, outputs, targets)
    exhibits = []
    for index, truth in enumerate(targets.double().T.numpy()):
        suffix = f": {task.names[index]}" if isinstance(task, Regression) and task.names else ""
        exhibits += _of_regression(means[:, index], truth, suffix, decimals[index])
    return exhibits


def target_decimals(task: Task, outputs: Tensor, targets: Tensor) -> list[int]:
    """Return the decimals for each regression target. Digits far below its typical error mean nothing."""
    if task.classes:
        return []
    return list(map(decimals_for, task.nonconformity(outputs, targets).mean(0).tolist()))


def _of_classes(task: Classification, outputs: Tensor, targets: Tensor) -> list[Exhibit]:
    """Return the confusion, each class's scores, ROC and precision-recall, reliability, and thresholds."""
    names = list(map(str, task.classes))
    probabilities, truth = task.predictive_mean(outputs.double()).numpy(), targets.numpy()
    counts = confusion_matrix(outputs, targets).numpy()
    present = np.flatnonzero(counts.sum(1))
    hardest = present[np.argsort(counts.diagonal()[present] / counts.sum(1)[present], kind="stable")]
    exhibits: list[Exhibit] = [_confusion(counts, names), _by_class(counts, names, hardest)]
    if len(present) > 1:
        drawn = [task.positive] if len(names) == 2 else hardest[:CURVE_CLASSES].tolist()
        exhibits += _curves(probabilities, truth, names, drawn)
    if len(names) == 2:
        name = names[task.positive]
        positive, hits = probabilities[:, task.positive], truth == task.positive
        exhibits.append(thresholds.by_threshold(positive, hits, name))
        if hits.any():
            exhibits.append(thresholds.by_recall(positive, hits, name))
        return [*exhibits, _reliability(positive, hits, "Probability")]
    confidences, hits = probabilities.max(1), probabilities.argmax(1) == truth
    return [*exhibits, _reliability(confidences, hits, "Confidence"), thresholds.abstentions(confidences, hits)]


def _of_labels(task: MultiLabel, outputs: Tensor, targets: Tensor) -> list[Exhibit]:
    """Return each label's scores, and the reliability of all together."""
    truth, found = (targets > 0).numpy(), (task.decode(outputs)[0] > 0).numpy()
    rows = []
    for index, name in enumerate(task.classes):
        true, guessed = truth[:, index].sum(), found[:, index].sum()
        right = (truth[:, index] & found[:, index]).sum()
        threshold = task.thresholds[index] if task.thresholds else 0.5
        rows.append([str(name), f"{true:,}", f"{threshold:.2f}", *thresholds.precision_recall_f1(right, guessed, true)])
    by_label = Sheet("Labels", ["Label", "Rows", "Threshold", "Precision", "Recall", "F1"], rows)
    return [by_label, _reliability(task.predictive_mean(outputs).flatten().numpy(), truth.flatten(), "Probability")]


def _of_regression(predicted: np.ndarray, truth: np.ndarray, suffix: str, decimals: int) -> list[Exhibit]:
    """Return the truth and the residuals against the predictions, and the errors in each part of their range."""
    drawn = np.random.default_rng(0).permutation(len(truth))[:DRAWN_ROWS]
    x, residuals, ends = predicted[drawn].tolist(), truth - predicted, [float(predicted.min()), float(predicted.max())]
    fit = [Series(x, truth[drawn].tolist(), style="points"), Series(ends, ends, style="guide")]
    misses = [Series(x, residuals[drawn].tolist(), style="points"), Series(ends, [0, 0], style="guide")]
    rows = [
        [
            f"{number(predicted[part].min(), decimals)} to {number(predicted[part].max(), decimals)}",
            *(number(values[part].mean(), decimals) for values in (predicted, truth, np.abs(residuals))),
        ]
        for part in np.array_split(predicted.argsort(), min(REGRESSION_BINS, len(truth)))
    ]
    header = ["Predictions", "Mean prediction", "Mean true value", "Mean absolute error"]
    return [
        Chart(f"True against predicted{suffix}", "Predicted", "True", fit),
        Chart(f"Residuals{suffix}", "Predicted", "True less predicted", misses),
        Sheet(f"Reliability{suffix}", header, rows, "Each line holds an equal share of the rows.", text_columns=0),
    ]


def _confusion(counts: np.ndarray, names: Sequence[str]) -> Sheet:
    if len(names) * (len(f"{counts.max():,}") + 1) > MATRIX_CHARACTERS or len(names) > LISTED:
        return _commonest_confusions(counts, names)
    header, note = list(names), "Each row is a true class, and each column a predicted one."
    if sum(len(name) + 2 for name in names) > HEADER_CHARACTERS:
        header = [str(index) for index in range(1, len(names) + 1)]
        names = [f"{index}. {name}" for index, name in zip(header, names, strict=True)]
        note = "Each row is a true class, and each column the predicted class of that number."
    rows = [[name, *map("{:,}".format, row)] for name, row in zip(names, counts.tolist(), strict=True)]
    shades = (counts / counts.sum(1, keepdims=True).clip(1)).tolist()
    return Sheet("Confusion", ["True", *header], rows, note, shades)


def _commonest_confusions(counts: np.ndarray, names: Sequence[str]) -> Sheet:
    wrong = counts - np.diag(counts.diagonal())
    pairs = zip(*np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:LISTED], wrong.shape), strict=True)
    rows = [[names[true], names[guess], f"{wrong[true, guess]:,}"] for true, guess in pairs if wrong[true, guess]]
    return Sheet("Commonest confusions", ["True", "Predicted", "Rows"], rows, text_columns=2)


def _by_class(counts: np.ndarray, names: Sequence[str], hardest: np.ndarray) -> Sheet:
    right, true, guessed = counts.diagonal(), counts.sum(1), counts.sum(0)
    rows = [
        [names[each], f"{true[each]:,}", percent(right[each], true[each]), percent(right[each], guessed[each])]
        for each in hardest[:LISTED]
    ]
    note = f"The {LISTED} hardest of {len(hardest):,} classes." if len(hardest) > LISTED else ""
    return Sheet("Classes, the hardest first", ["Class", "Rows", "Recall", "Precision"], rows, note)


def _curves(probabilities: np.ndarray, truth: np.ndarray, names: Sequence[str], chosen: Sequence[int]) -> list[Chart]:
    from sklearn.metrics import precision_recall_curve, roc_curve

    def thinned(x: np.ndarray, y: np.ndarray, name: str) -> Series:
        kept = np.unique(np.linspace(0, len(x) - 1, CURVE_POINTS).round().astype(int))
        return Series(x[kept].tolist(), y[kept].tolist(), name)

    rocs, precisions = [], []
    for each in chosen:
        false_rates, true_rates, _ = roc_curve(truth == each, probabilities[:, each])
        precision, recall, _ = precision_recall_curve(truth == each, probabilities[:, each])
        rocs.append(thinned(false_rates, true_rates, names[each]))
        precisions.append(thinned(recall, precision, names[each]))
    chance = Series([0, 1], [float(np.isin(truth, chosen).mean()) / len(chosen)] * 2, style="guide")
    return [
        Chart("ROC", "False positive rate", "Recall", [*rocs, DIAGONAL]),
        Chart("Precision and recall", "Recall", "Precision", [*precisions, chance]),
    ]


def _reliability(probabilities: np.ndarray, hits: np.ndarray, label: str) -> Chart:
    bins = np.array_split(probabilities.argsort(), max(1, min(RELIABILITY_BINS, len(probabilities) // 20)))
    x, y = ([float(values[rows].mean()) for rows in bins] for values in (probabilities, hits))
    return Chart("Reliability", label, "How often that is so", [Series(x, y), Series(x, y, style="points"), DIAGONAL])
