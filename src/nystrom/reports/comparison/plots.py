"""The plots of a comparison."""

from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from nystrom.core.messages import PERCENTAGES
from nystrom.reports.comparison.results import Results, Row

COLOURS = [*(f"C{index}" for index in range(10)), "black", "navy", "gold", "lime"]
LABELS = {
    "size": "Size",
    "shots": "Labels a class",
    "kernel_error": "Kernel error",
    "trained_parameters": "Trained parameters",
    "stored_numbers": "Stored numbers",
    "fit_seconds": "Fit (s)",
    "predict_microseconds": "Predict (µs a row)",
}


def label(results: Results, measure: str) -> str:
    """Return a measure's heading."""
    name = {"r2": "R²", "auc": "AUC", "rmse": "RMSE", "mae": "MAE"}.get(results.metric, results.metric)
    score = name.replace("_", " ") + " (%)" * (results.metric in PERCENTAGES)
    return {**LABELS, "val": f"Validation {score}", "test": f"Test {score}"}[measure]


def factor(results: Results, measure: str) -> int:
    """Return 100 for measures shown in percent."""
    return 100 if measure in ("val", "test") and results.metric in PERCENTAGES else 1


def _text(name: object) -> str:
    """Keep matplotlib from reading a name as mathematics, or hiding it for a leading underscore."""
    return str(name).replace("$", r"\$").replace("_", "\u200b_", str(name).startswith("_"))


def _plain_ticks(axis: Axis) -> None:
    """Mark a log axis with plain numbers, at 1, 2 and 5 where it is short. Powers of ten overlap there."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 2, 5) if high < 200 * low < 2e5 else (1,)))
    axis.set_major_formatter(lambda value, _: f"{value:,.0f}" if value >= 1 else f"{value:g}")
    axis.set_minor_locator(NullLocator())


def score_figure(
    results: Results, axes_names: Sequence[str], measure: str, size_name: str, *, narrow: bool = False
) -> Figure:
    """Draw ``measure`` against each axis, one line a head. A head with no place on an axis is a level line.

    Args:
        narrow: Put the panels and the legend under each other, for a phone.
    """
    count = len(axes_names)
    if narrow:
        legend_height = 0.22 * len({row.name for row in results.rows})
        figure = Figure(figsize=(4.2, 2.8 * count + legend_height), layout="constrained")
    else:
        figure = Figure(figsize=(4.2 + 2.6 * count, 4), layout="constrained")
    panels = figure.subplots(*((count, 1) if narrow else (1, count)), sharey=True, squeeze=False).ravel()
    several_shots = len({row.shots for row in results.rows}) > 1
    scale = factor(results, measure)
    for axes, axis in zip(panels, axes_names, strict=True):
        series: dict[str, list[Row]] = {}
        for row in results.rows:
            name = row.name if axis == "shots" else row.head + f", {row.shots} shots" * several_shots
            if measure in row.mean and not row.peer:
                series.setdefault(name, []).append(row)
        styles = zip(cycle(COLOURS), cycle("osD^v<>PX*h"))
        for (name, rows), (colour, marker) in zip(series.items(), styles, strict=False):
            places = [getattr(row, axis, None) or row.mean.get(axis) for row in rows]
            scores = [scale * row.mean[measure] for row in rows]
            if None in places:
                axes.axhline(scores[0], color=colour, linestyle="--", label=_text(name))
            else:
                spread = [scale * row.deviation.get(measure, 0) for row in rows]
                axes.errorbar(places, scores, spread, color=colour, marker=marker, ms=5, capsize=2, label=_text(name))
        axes.set(xlabel=_text(size_name) if axis == "size" else LABELS[axis], xscale="log")
        _plain_ticks(axes.xaxis)
        if axis in ("shots", "size"):
            counts = sorted({getattr(row, axis) or 0 for row in results.rows} - {0})
            axes.set_xticks(counts, [f"{count:g}" for count in counts])
        axes.grid(alpha=0.3)
    for axes in panels if narrow else panels[:1]:
        axes.set(ylabel=label(results, measure), yscale="log" if measure == "kernel_error" else "linear")
    if measure == "kernel_error":
        _plain_ticks(panels[0].yaxis)
    handles, names = panels[0].get_legend_handles_labels()
    figure.legend(
        handles, names, loc="outside lower center" if narrow else "outside right center", frameon=False, fontsize=9
    )
    figure.suptitle(_text(results.data))
    return figure


def map_figure(results: Results) -> Figure | None:
    """Draw the rows in the plane of each head that has two features."""
    mapped = [record for record in results.records if record.get("map")]
    if not (mapped and results.classes):
        return None
    figure = Figure(figsize=(1.2 + 4.2 * len(mapped), 4.4), layout="constrained")
    panels = figure.subplots(1, len(mapped), squeeze=False)[0]
    for axes, record in zip(panels, mapped, strict=True):
        points = np.array(record["map"])
        for index, name in enumerate(results.classes):
            axes.scatter(*points[points[:, 2] == index, :2].T, s=6, lw=0, label=_text(name))
        axes.set(title=_text(record["head"]), xlabel="φ₁", ylabel="φ₂")
    if len(results.classes) <= 10:
        figure.legend(*panels[0].get_legend_handles_labels(), loc="outside right center", frameon=False, markerscale=3)
    return figure
