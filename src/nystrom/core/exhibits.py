"""Charts and tables as plain data, which a report draws."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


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
    """A table whose first column names its rows. ``shades``, from 0 to 1, are for the cells after that."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""
    shades: Sequence[Sequence[float]] = ()


Exhibit = Chart | Sheet
