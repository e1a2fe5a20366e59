"""Tables of what each threshold of ``predict --threshold`` would flag, or leave unanswered."""

import math

import numpy as np

from nystrom.reports.model.charts import Sheet
from nystrom.reports.model.rounding import decimals_for, percent

THRESHOLDS = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)
#: In percent, so that the count of rows to find is exact.
RECALLS = (50, 60, 70, 80, 90, 95, 99)
LEAST_DECIMALS = 3


def precision_recall_f1(right: float, flagged: float, true: float) -> list[str]:
    return [percent(right, flagged), percent(right, true), percent(2 * right, true + flagged)]


def by_threshold(probabilities: np.ndarray, hits: np.ndarray, name: str) -> Sheet:
    rows = [[f"{threshold:.2f}", *_flagged(probabilities >= threshold, hits)] for threshold in THRESHOLDS]
    note = f"With predict --threshold, a row is “{name}” from that probability up."
    return Sheet("Thresholds", ["Threshold", "Rows flagged", "Precision", "Recall", "F1"], rows, note, text_columns=0)


def by_recall(probabilities: np.ndarray, hits: np.ndarray, name: str) -> Sheet:
    """Return the highest thresholds that find each share of the positive rows, however rare those are."""
    ranked = np.sort(probabilities[hits])[::-1]
    highest = [ranked[math.ceil(recall * len(ranked) / 100) - 1] for recall in RECALLS]
    # The lowest threshold keeps two digits.
    decimals = max(LEAST_DECIMALS, decimals_for(highest[-1]) - 1)
    rows = []
    for recall, exact in zip(RECALLS, highest, strict=True):
        # Rounding up would lose the row that reaches the recall.
        threshold = math.floor(exact * 10**decimals) / 10**decimals
        rows.append([f"{recall}%", f"{threshold:.{decimals}f}", *_flagged(probabilities >= threshold, hits)[:-1]])
    header = ["To find", "Threshold", "Rows flagged", "Precision", "Recall"]
    note = f"The threshold that finds each share of the {len(ranked):,} rows that are “{name}”."
    return Sheet("Thresholds for a recall", header, rows, note, text_columns=0)


def abstentions(confidences: np.ndarray, hits: np.ndarray) -> Sheet:
    rows = []
    for threshold in THRESHOLDS:
        answered = confidences >= threshold
        rows.append([f"{threshold:.2f}", _count(answered), percent(hits[answered].sum(), answered.sum())])
    note = "With predict --threshold, a row gets no prediction below that confidence."
    return Sheet("Thresholds", ["Threshold", "Rows answered", "Accuracy on those"], rows, note, text_columns=0)


def _flagged(flagged: np.ndarray, hits: np.ndarray) -> list[str]:
    return [_count(flagged), *precision_recall_f1((flagged & hits).sum(), flagged.sum(), hits.sum())]


def _count(chosen: np.ndarray) -> str:
    return f"{chosen.sum():,} ({percent(chosen.sum(), len(chosen))})"
