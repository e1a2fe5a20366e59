"""Refusing to guess that text is classes when it looks like amounts, times or ids."""

import re

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.data.tables.cells import matches
from nystrom.data.tables.dates import holds_dates
from nystrom.data.tables.durations import holds_durations
from nystrom.data.tables.table import Table
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.tasks import FEW_VALUES

_DIGITS = r"[.,]?\d[\d.,'’ ]*"
_SIGN = r"[(+\-−–<>~≈≤≥ ]*"
_CURRENCY = r"([A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|Rs\.?|kr\.?)"
_MONEY_OR_SHARE = rf"^{_SIGN}({_CURRENCY}{_SIGN}{_DIGITS}\pL{{0,2}}|{_DIGITS}\pL{{0,2}} ?({_CURRENCY}|[%％‰]))[)-]?$"
_MEASUREMENT = re.compile(rf"{_SIGN}{_DIGITS}(?P<unit>[^\d\s]+[23]?)?")
#: Numbers with more different endings than this are codes, such as seats 12A to 12F.
_MOST_UNITS = 4
_INSIST = "If these really are classes, add --data.task classification."


def refuse_mistaken_classes(labels: Labels, n_classes: int) -> None:
    """Refuse labels that are only classes because they could not be read as numbers."""
    if labels.hint == "classes" or labels.width > 1 or n_classes <= 2:
        return
    filled = np.array([label != "" for label in labels.distinct])
    counts, words = labels.counts, labels.words
    rows = int(counts[filled].sum())
    texts = pa.array([labels.distinct[index] for index in words], pa.large_string())
    amounts = words[matches(texts, _MONEY_OR_SHARE)]
    # A few rates or prices that recur, such as 0%, 5% and 10%, are classes.
    few_recur = n_classes <= FEW_VALUES // 2 and rows >= 2 * n_classes
    if 2 * len(amounts) > len(words) and not few_recur:
        raise InputError(
            f"{labels.describe_first(amounts)}. "
            f"Save the target as plain numbers, without currency or percent signs. {_INSIST}"
        )
    if n_classes > FEW_VALUES and 2 * len(words) > n_classes and _are_quantities(texts):
        raise InputError(
            f"{labels.describe_first(words)}, one of {n_classes:,} different measurements or times. "
            f"Save the target as plain numbers in one unit. {_INSIST}"
        )
    # One label a class is usual where most rows are still unlabelled.
    if n_classes > FEW_VALUES // 2 and 2 * (counts[filled] == 1).sum() > rows > len(labels) / 2:
        raise InputError(
            f"{labels.describe_first(np.flatnonzero(filled & (counts == 1)))}, and the target has {n_classes:,} "
            f"different labels in {rows:,} rows, like ids or free text. Check --data.target. {_INSIST}"
        )


def _are_quantities(texts: pa.Array) -> bool:
    """Whether nearly all of some different texts are numbers with a unit, or else dates or durations."""
    units = [found["unit"] for text in texts.to_pylist() if (found := _MEASUREMENT.fullmatch(text))]
    if len(units) >= 0.9 * len(texts) and len(set(units)) <= _MOST_UNITS:
        return True
    table = Table.of("The target", ["target"], [texts], np.arange(len(texts)))
    return holds_dates(table, 0) or holds_durations(table, 0)
