"""Finding a table's header below whatever titles stand above it."""

import re
from collections.abc import Sequence

from nystrom.core.errors import InputError
from nystrom.core.messages import counted, listed, notice
from nystrom.data.formats.surveys import are_survey_headers
from nystrom.data.tables.cells import name_key

SAMPLED_ROWS = 100

_NUMBER = re.compile(r"[+-]?(\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?")


def find_header(rows: Sequence[Sequence[str]], expected: Sequence[str], source: str) -> int:
    """Return the index of the header among the first rows of a table.

    Titles leave most cells empty. Of the other rows it is the one with the most ``expected`` names, or else the
    first that names every column (but for the first, where pandas writes its index).
    """
    cells = [{index: key for index, cell in enumerate(row) if (key := name_key(cell))} for row in rows]
    if not any(cells):
        raise InputError(f"{source} is empty. Give --data.path a table with a header and rows.")
    if len(rows) > 1 and are_survey_headers(rows[0], rows[1]):
        return 0
    named = set().union(*cells) - {0}
    widest = max(map(len, cells))
    full = [index for index, row in enumerate(cells) if row and (2 * len(row) > widest or named <= row.keys())]
    # Only the first full row may have numbers for names. Further down, they are data.
    candidates = full[:1] + [index for index in full[1:] if not _count_numbers(cells[index])]
    keys = set(map(name_key, expected))

    def rank(index: int) -> tuple[int, bool]:
        # A word that comes again in its column is a value, such as the y of y and n.
        known = [
            all(row.get(column) != key for row in cells[index + 1 :]) or index == full[0]
            for column, key in cells[index].items()
            if key in keys
        ]
        return sum(known), named <= cells[index].keys()

    header = max(candidates, key=rank)
    if _count_numbers(cells[header]) == len(cells[header]) and not rank(header)[0]:
        names = listed(cells[header].values())
        raise InputError(f"{source} has no header: row {header + 1} reads {names}. Add a row of column names.")
    if titles := sum(map(bool, cells[:header])):
        notice(f"{source}: the header is row {header + 1}. Skipped {counted(titles, 'row')} of text above it.")
    return header


def _count_numbers(row: dict[int, str]) -> int:
    """Count the numbers in a row, unless they are 0, 1, 2 and so on, as pandas names columns by default."""
    numbers = list(filter(_NUMBER.fullmatch, row.values()))
    return 0 if len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))) else len(numbers)
