"""Finding a table's header below whatever titles stand above it."""

import re
from collections.abc import Sequence

from nystrom.core.errors import InputError
from nystrom.data.cells import name_key
from nystrom.data.messages import counted, listed, notice

SAMPLED_ROWS = 100

_NUMBER = re.compile(r"\s*[+-]?(\d+[.,]?\d*|[.,]\d+)([eE][+-]?\d+)?\s*")


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str], source: str) -> int:
    """Return the place of the header among the first rows of a table.

    It is the first row that names every column in use (but for the first, where pandas writes its index), or that
    fills most of them and has one of the ``expected`` names.
    """
    filled = [{place for place, cell in enumerate(row) if cell.strip()} for row in rows]
    if not any(filled):
        raise InputError(f"{source} is empty. Give --data.path a table with a header and rows.")
    used = set().union(*filled)
    keys = set(map(name_key, expected))

    def is_header(place: int) -> bool:
        known = any(name_key(cell) in keys for cell in rows[place])
        return bool(filled[place]) and (used - {0} <= filled[place] or (known and 2 * len(filled[place]) > len(used)))

    # A header that fails both tests must not be passed over for a row of data.
    widest = max(map(len, filled))
    candidates = [place for place in range(len(rows)) if 2 * len(filled[place]) > widest]
    for place in candidates:
        if is_header(place):
            has_numbers = any(map(_NUMBER.fullmatch, rows[place]))
            header = candidates[0] if has_numbers and keys.isdisjoint(map(name_key, rows[place])) else place
            break
    else:
        header = candidates[0]

    names = [cell.strip() for cell in rows[header] if cell.strip()]
    counts_up = names == [str(place) for place in range(len(names))]
    if all(map(_NUMBER.fullmatch, names)) and not counts_up and keys.isdisjoint(names):
        raise InputError(f"{source} has no header: row {header + 1} reads {listed(names)}. Add a row of column names.")
    if titles := sum(map(bool, filled[:header])):
        notice(f"{source}: the header is row {header + 1}. Skipped {counted(titles, 'row')} of text above it.")
    return header
