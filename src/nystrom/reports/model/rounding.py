"""Figures as a report prints them. Those of one kind get the same decimals, so that they line up and compare."""

import math

from nystrom.core.messages import PERCENTAGES

SIGNIFICANT_DIGITS, MOST_DECIMALS = 3, 12
#: Larger numbers get an exponent, since their digits would not fit a table.
LARGEST_PLAIN = 1e10
#: The metrics that have no unit, and lie near 0 to 1.
UNITLESS = ("auc", "average_precision", "brier", "r2")


def decimals_for(size: float) -> int:
    """Return the decimals at which a number of this size has three digits."""
    if not 0 < abs(size) < math.inf:
        return SIGNIFICANT_DIGITS - 1
    wanted = SIGNIFICANT_DIGITS - 1 - math.floor(math.log10(abs(size)))
    return min(max(wanted, 0), MOST_DECIMALS)


def number(value: float, decimals: int, sign: str = "") -> str:
    """Return a number with separators. A ``sign`` of "+" marks the positive ones."""
    if math.isnan(value):
        return "undefined"
    if abs(value) >= LARGEST_PLAIN:
        return f"{value:{sign}.2e}"
    return f"{value:{sign}z,.{decimals}f}"


def percent(part: float, whole: float = 1) -> str:
    return f"{part / whole:.1%}" if whole else ""


def scores(metric: str, *values: float) -> list[str]:
    """Return values of one metric, such as "rmse/price", rounded as suits the first."""
    kind = metric.partition("/")[0]
    if kind in PERCENTAGES:
        return [f"{value:.2%}" for value in values]
    decimals = SIGNIFICANT_DIGITS if kind in UNITLESS else decimals_for(values[0])
    return [number(value, decimals) for value in values]
