"""Charts and tables as plain data, and a chart's layout as SVG, in which users' names stay text."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
from matplotlib.ticker import MaxNLocator

#: The edges of the plotting area, in a picture of 360 by 260.
LEFT, RIGHT, TOP, BOTTOM = 62, 345, 10, 200
NAME_LENGTH = 12
#: The columns of a table, and the characters of its numbers, that fit 390 pixels at the usual size.
ROOMY_COLUMNS, ROOMY_CHARACTERS = 5, 36


@dataclass(frozen=True)
class Series:
    """Points of one colour. A "guide" is a dashed line that shows what is ideal, or what chance gives."""

    x: Sequence[float]
    y: Sequence[float]
    name: str = ""
    style: Literal["line", "points", "guide"] = "line"


@dataclass(frozen=True)
class Chart:
    """With ``x_names``, the horizontal places are 0, 1 and so on, and have those names."""

    title: str
    x_label: str
    y_label: str
    series: Sequence[Series]
    x_names: Sequence[str] = ()
    #: Heights that the vertical axis must reach.
    y_range: Sequence[float] = ()


@dataclass(frozen=True)
class Sheet:
    """A table whose first column names its rows.

    Attributes:
        shades: From 0 to 1, for the cells after the first.
        hints: What each row's name means.
        text_columns: How many of the first columns hold names, which may break anywhere. A number never does.
    """

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    shades: Sequence[Sequence[float]] = ()
    hints: Sequence[str] = ()
    text_columns: int = 1

    @property
    def is_dense(self) -> bool:
        """Whether its numbers need small type to fit a phone."""
        columns = list(zip(*self.rows, strict=True))[self.text_columns :]
        widths = [max(map(len, " ".join(column).split()), default=0) for column in columns]
        return len(self.header) > ROOMY_COLUMNS or sum(widths) > ROOMY_CHARACTERS


Exhibit = Chart | Sheet


@dataclass(frozen=True)
class Layout:
    """Each tick's place and text, and each series' points."""

    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]
    points: list[list[tuple[float, float]]]


def lay_out(chart: Chart) -> Layout:
    x, y = (np.concatenate([getattr(series, axis) for series in chart.series]) for axis in "xy")
    x_ticks, y_ticks = _ticks(x), _ticks(np.append(y, chart.y_range))
    x_ends = (-0.5, len(chart.x_names) - 0.5) if chart.x_names else x_ticks[[0, -1]]

    def across(values: object) -> list[float]:
        return np.interp(np.asarray(values), x_ends, (LEFT, RIGHT)).round(1).tolist()

    def up(values: object) -> list[float]:
        return np.interp(np.asarray(values), y_ticks[[0, -1]], (BOTTOM, TOP)).round(1).tolist()

    names = [name if len(name) <= NAME_LENGTH else name[: NAME_LENGTH - 1] + "…" for name in chart.x_names]
    return Layout(
        list(zip(across(range(len(names)) if names else x_ticks), names or _texts(x_ticks), strict=True)),
        list(zip(up(y_ticks), _texts(y_ticks), strict=True)),
        [list(zip(across(series.x), up(series.y), strict=True)) for series in chart.series],
    )


def _ticks(values: np.ndarray) -> np.ndarray:
    known = values[np.isfinite(values)]
    low, high = (known.min(), known.max()) if len(known) else (0, 1)
    margin = 0 if high - low > 1e-6 * abs(high) else abs(high) / 10 or 1
    return np.asarray(MaxNLocator(5, steps=[1, 2, 5, 10]).tick_values(low - margin, high + margin))


def _texts(ticks: np.ndarray) -> list[str]:
    """Write all of an axis's ticks alike. One that stays below 10,000 may be of years, and gets no separators."""
    largest = np.abs(ticks).max()
    decimals = max(0, -math.floor(math.log10(ticks[1] - ticks[0]) + 1e-6))
    if largest >= 1e8 or decimals > 6:
        return [f"{tick:z.6g}" for tick in ticks.round(decimals).tolist()]
    separator = "," if largest >= 1e4 else ""
    return [f"{tick:z{separator}.{decimals}f}" for tick in ticks.tolist()]
