"""The charts and tables that show where a model's predictions go wrong."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from nystrom.core.messages import shown
from nystrom.reports.model.charts import Chart, Exhibit, Series, Sheet
from nystrom.tasks import Classification, MultiLabel, Task
from nystrom.tasks.classification import confusion_matrix

#: More classes than this get a list of the commonest confusions, and only the hardest few get curves.
MATRIX_CLASSES, CURVE_CLASSES, LISTED = 15, 5, 15
CURVE_POINTS, RELIABILITY_BINS = 200, 10
DRAWN_ROWS, REGRESSION_BINS = 1000, 5
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
DIAGONAL = Series([0, 1], [0, 1], style="guide")


def diagnose(task: Task, outputs: Tensor, targets: Tensor) -> list[Exhibit]:
    """Return the exhibits that suit the task."""
    if isinstance(task, Classification):
        return _of_classes(task, outputs, targets)
    if isinstance(task, MultiLabel):
        return _of_labels(task, outputs, targets)
    means = task.predictive_mean(outputs.double()).numpy()
    exhibits = []
    for index, truth in enumerate(targets.double().T.numpy()):
        suffix = f", target {index + 1}" if task.n_outputs > 1 else ""
        exhibits += _of_regression(means[:, index], truth, suffix)
    return exhibits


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
        return [*exhibits, _reliability(positive, hits, f"Probability of {name}"), _thresholds(positive, hits, name)]
    confidences, hits = probabilities.max(1), probabilities.argmax(1) == truth
    return [*exhibits, _reliability(confidences, hits, "Confidence"), _abstentions(confidences, hits)]


def _of_labels(task: MultiLabel, outputs: Tensor, targets: Tensor) -> list[Exhibit]:
    """Return each label's scores, and the reliability of all together."""
    truth, found = (targets > 0).numpy(), (task.decode(outputs)[0] > 0).numpy()
    rows = []
    for index, name in enumerate(task.classes):
        true, guessed = truth[:, index].sum(), found[:, index].sum()
        right = (truth[:, index] & found[:, index]).sum()
        threshold = task.thresholds[index] if task.thresholds else 0.5
        rows.append([str(name), f"{true:,}", f"{threshold:.2f}", *_precision_recall_f1(right, guessed, true)])
    by_label = Sheet("Labels", ["Label", "Rows", "Threshold", "Precision", "Recall", "F1"], rows)
    return [by_label, _reliability(task.predictive_mean(outputs).flatten().numpy(), truth.flatten(), "Probability")]


def _of_regression(predicted: np.ndarray, truth: np.ndarray, suffix: str) -> list[Exhibit]:
    """Return the truth and the residuals against the predictions, and the errors in each part of their range."""
    drawn = np.random.default_rng(0).permutation(len(truth))[:DRAWN_ROWS]
    x, residuals, ends = predicted[drawn].tolist(), truth - predicted, [float(predicted.min()), float(predicted.max())]
    fit = [Series(x, truth[drawn].tolist(), style="points"), Series(ends, ends, style="guide")]
    misses = [Series(x, residuals[drawn].tolist(), style="points"), Series(ends, [0, 0], style="guide")]
    rows = [
        [
            f"{shown('', predicted[part].min())} to {shown('', predicted[part].max())}",
            *(shown("", values[part].mean()) for values in (predicted, truth, np.abs(residuals))),
        ]
        for part in np.array_split(predicted.argsort(), min(REGRESSION_BINS, len(truth)))
    ]
    header = ["Predictions", "Mean prediction", "Mean true value", "Mean absolute error"]
    return [
        Chart(f"True against predicted{suffix}", "Predicted", "True", fit),
        Chart(f"Residuals{suffix}", "Predicted", "True less predicted", misses),
        Sheet(f"Reliability{suffix}", header, rows, "Each line holds an equal share of the rows."),
    ]


def _precision_recall_f1(right: float, guessed: float, true: float) -> list[str]:
    return [_percent(right, guessed), _percent(right, true), _percent(2 * right, true + guessed)]


def _percent(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if whole else ""


def _confusion(counts: np.ndarray, names: Sequence[str]) -> Sheet:
    if len(names) <= MATRIX_CLASSES:
        rows = [[name, *map("{:,}".format, row)] for name, row in zip(names, counts.tolist(), strict=True)]
        shades = (counts / counts.sum(1, keepdims=True).clip(1)).tolist()
        return Sheet("Confusion", ["True", *names], rows, "Each column is a predicted class.", shades)
    wrong = counts - np.diag(counts.diagonal())
    pairs = zip(*np.unravel_index(np.argsort(-wrong, axis=None, kind="stable")[:LISTED], wrong.shape), strict=True)
    rows = [[names[true], names[guess], f"{wrong[true, guess]:,}"] for true, guess in pairs if wrong[true, guess]]
    return Sheet("Commonest confusions", ["True", "Predicted", "Rows"], rows)


def _by_class(counts: np.ndarray, names: Sequence[str], hardest: np.ndarray) -> Sheet:
    right, true, guessed = counts.diagonal(), counts.sum(1), counts.sum(0)
    rows = [
        [names[each], f"{true[each]:,}", _percent(right[each], true[each]), _percent(right[each], guessed[each])]
        for each in hardest[:LISTED]
    ]
    return Sheet("Classes, the hardest first", ["Class", "Rows", "Recall", "Precision"], rows)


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


def _thresholds(probabilities: np.ndarray, hits: np.ndarray, name: str) -> Sheet:
    rows = []
    for threshold in THRESHOLDS:
        flagged, found = (probabilities >= threshold).sum(), (hits & (probabilities >= threshold)).sum()
        rows.append([str(threshold), _percent(flagged, len(hits)), *_precision_recall_f1(found, flagged, hits.sum())])
    note = f"With predict --threshold, a row is {name} from that probability up."
    return Sheet("Thresholds", ["Threshold", "Rows flagged", "Precision", "Recall", "F1"], rows, note)


def _abstentions(probabilities: np.ndarray, hits: np.ndarray) -> Sheet:
    answered = [probabilities >= threshold for threshold in THRESHOLDS]
    rows = [
        [str(threshold), _percent(kept.sum(), len(hits)), _percent(hits[kept].sum(), kept.sum())]
        for threshold, kept in zip(THRESHOLDS, answered, strict=True)
    ]
    note = "With predict --threshold, a row gets no prediction below that confidence."
    return Sheet("Thresholds", ["Threshold", "Rows answered", "Accuracy on those"], rows, note)
