"""What a report shows of a classifier, from (n, c) probabilities and (n,) class indices."""

from collections.abc import Sequence

import numpy as np

from nystrom.core.exhibits import Chart, Exhibit, Series, Sheet

#: More classes than this get a list of the commonest confusions, and only the hardest few get curves.
MATRIX_CLASSES, CURVE_CLASSES, LISTED = 15, 5, 15
CURVE_POINTS, RELIABILITY_BINS = 200, 10
THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
DIAGONAL = Series([0, 1], [0, 1], style="guide")


def diagnose(shares: np.ndarray, truth: np.ndarray, names: Sequence[str], positive: int) -> list[Exhibit]:
    """Return the confusion, each class's scores, ROC and precision-recall, thresholds, and reliability."""
    counts = np.zeros((len(names), len(names)), int)
    np.add.at(counts, (truth, shares.argmax(1)), 1)
    present = np.flatnonzero(counts.sum(1))
    hardest = present[np.argsort(counts.diagonal()[present] / counts.sum(1)[present], kind="stable")]
    exhibits: list[Exhibit] = [_confusion(counts, names), _by_class(counts, names, hardest)]
    if len(present) > 1:
        exhibits += _curves(shares, truth, names, [positive] if len(names) == 2 else hardest[:CURVE_CLASSES].tolist())
    if len(names) == 2:
        chances, hits, name = shares[:, positive], truth == positive, names[positive]
        return [*exhibits, reliability(chances, hits, f"Probability of {name}"), _thresholds(chances, hits, name)]
    chances, hits = shares.max(1), shares.argmax(1) == truth
    return [*exhibits, reliability(chances, hits, "Confidence"), _abstentions(chances, hits)]


def share(part: float, whole: float) -> str:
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
        [names[each], f"{true[each]:,}", share(right[each], true[each]), share(right[each], guessed[each])]
        for each in hardest[:LISTED]
    ]
    return Sheet("Classes, the hardest first", ["Class", "Rows", "Recall", "Precision"], rows)


def _curves(shares: np.ndarray, truth: np.ndarray, names: Sequence[str], chosen: Sequence[int]) -> list[Chart]:
    from sklearn.metrics import precision_recall_curve, roc_curve

    def thinned(x: np.ndarray, y: np.ndarray, name: str) -> Series:
        kept = np.unique(np.linspace(0, len(x) - 1, CURVE_POINTS).round().astype(int))
        return Series(x[kept].tolist(), y[kept].tolist(), name)

    rocs, precisions = [], []
    for each in chosen:
        false_rates, true_rates, _ = roc_curve(truth == each, shares[:, each])
        precision, recall, _ = precision_recall_curve(truth == each, shares[:, each])
        rocs.append(thinned(false_rates, true_rates, names[each]))
        precisions.append(thinned(recall, precision, names[each]))
    chance = Series([0, 1], [float(np.isin(truth, chosen).mean()) / len(chosen)] * 2, style="guide")
    return [
        Chart("ROC", "False positive rate", "Recall", [*rocs, DIAGONAL]),
        Chart("Precision and recall", "Recall", "Precision", [*precisions, chance]),
    ]


def reliability(chances: np.ndarray, hits: np.ndarray, label: str) -> Chart:
    bins = np.array_split(chances.argsort(), max(1, min(RELIABILITY_BINS, len(chances) // 20)))
    x, y = ([float(values[rows].mean()) for rows in bins] for values in (chances, hits))
    return Chart("Reliability", label, "How often that is so", [Series(x, y), Series(x, y, style="points"), DIAGONAL])


def _thresholds(chances: np.ndarray, hits: np.ndarray, name: str) -> Sheet:
    rows = []
    for threshold in THRESHOLDS:
        flagged, found = (chances >= threshold).sum(), (hits & (chances >= threshold)).sum()
        cells = share(flagged, len(hits)), share(found, flagged), share(found, hits.sum())
        rows.append([str(threshold), *cells, share(2 * found, flagged + hits.sum())])
    note = f"With predict --threshold, a row is {name} from that probability up."
    return Sheet("Thresholds", ["Threshold", "Rows flagged", "Precision", "Recall", "F1"], rows, note)


def _abstentions(chances: np.ndarray, hits: np.ndarray) -> Sheet:
    answered = [chances >= threshold for threshold in THRESHOLDS]
    rows = [
        [str(threshold), share(kept.sum(), len(hits)), share(hits[kept].sum(), kept.sum())]
        for threshold, kept in zip(THRESHOLDS, answered, strict=True)
    ]
    note = "With predict --threshold, a row gets no prediction below that confidence."
    return Sheet("Thresholds", ["Threshold", "Rows answered", "Accuracy on those"], rows, note)
