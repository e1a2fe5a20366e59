"""What ids and running numbers look like. Such a column is still kept if it predicts the target."""

import re
from collections import Counter

import numpy as np

from nystrom.data.tables.cells import Numbers

#: With fewer rows than this, distinct values show nothing.
FEW_ROWS = 10
FEW_DISTINCT = 20

_ID_NAME = re.compile(r"(?i:(.*[ _.-])?id|index|row|level_0)|.*[a-z](Id|ID)")
_KEY_NAME = re.compile(r"(?i:(.*[ _.-])?(no|nr|number|key|idx|uid|code)\.?|id[ _.-].*|.*#)")
_TIME_NAME = re.compile(r"(?i:(.*[ _.-])?(year|month|week|day|hour|date|time|timestamp|age)s?)")
_LONG_DIGITS = 9


def is_plain_id(name: str, numbers: Numbers) -> bool:
    """Whether a column is named like an id, and has another whole number in every row."""
    values = numbers.values
    return bool(has_id_name(name) and (values % 1 == 0).all() and len(np.unique(values)) == len(values))


def is_numeric_id(name: str, known: np.ndarray) -> bool:
    """Whether a column's numbers, which are all known, only tell the rows apart."""
    if len(known) < FEW_ROWS or (known != known.round()).any() or _TIME_NAME.fullmatch(name):
        return False
    steps = np.diff(np.sort(known))
    repeats = int((steps == 0).sum())
    if repeats > max(1, len(known) // 10):
        return False
    if has_id_name(name) or _KEY_NAME.fullmatch(name):
        return True
    # Measurements coincide at least half as often as they differ by one. Numbers that are handed out do not.
    if (steps == 1).sum() >= 2 * FEW_ROWS + 8 * repeats:
        return True
    return not _are_unix_times(known) and (_count_evenly(known) or _are_long_codes(known))


def has_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def is_string_id(counts: Counter[str]) -> bool:
    """Whether most filled cells hold a text that no other row has."""
    sizes = [count for word, count in counts.items() if word]
    single, filled = sizes.count(1), sum(sizes)
    return single == filled >= FEW_ROWS or (len(sizes) > FEW_DISTINCT and 2 * single > filled)


def _count_evenly(known: np.ndarray) -> bool:
    steps = np.diff(known)
    return bool((steps == np.median(steps)).mean() >= 0.85)


def _are_long_codes(known: np.ndarray) -> bool:
    """Whether all have the same large number of digits, as account and telephone numbers do."""
    lengths = {len(f"{value:.0f}") for value in (known.min(), known.max())}
    return known.min() > 0 and len(lengths) == 1 and lengths.pop() >= _LONG_DIGITS


def _are_unix_times(known: np.ndarray) -> bool:
    return any(known.min() >= 6e8 * unit and known.max() <= 2.2e9 * unit for unit in (1, 1e3, 1e6, 1e9))
