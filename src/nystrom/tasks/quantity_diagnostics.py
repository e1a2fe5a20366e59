"""What a report shows of a regression, from one target's (n,) predictions and true values."""

import numpy as np

from nystrom.core.exhibits import Chart, Exhibit, Series, Sheet
from nystrom.core.messages import shown

DRAWN_ROWS, PARTS = 1000, 5


def diagnose(predicted: np.ndarray, truth: np.ndarray, suffix: str = "") -> list[Exhibit]:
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
        for part in np.array_split(predicted.argsort(), min(PARTS, len(truth)))
    ]
    header = ["Predictions", "Mean prediction", "Mean true value", "Mean absolute error"]
    return [
        Chart(f"True against predicted{suffix}", "Predicted", "True", fit),
        Chart(f"Residuals{suffix}", "Predicted", "True less predicted", misses),
        Sheet(f"Reliability{suffix}", header, rows, "Each line holds an equal share of the rows."),
    ]
