"""Writing CSV files that are safe to open in a spreadsheet."""

import csv
import os
import re
from collections.abc import Iterable, Sequence

from nystrom.core.files import replacing

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def write_csv(path: str | os.PathLike[str], header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write UTF-8, all of it or nothing. Text that a spreadsheet would run gets a leading apostrophe."""
    # A file name need not be valid Unicode, and should not cost the user all their predictions.
    with replacing(path) as draft, draft.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
        plain = csv.writer(file, lineterminator="\n")
        # Older Pythons leave a bare carriage return unquoted, and readers would start a row there.
        quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
        plain.writerow(map(_escape_formula, header))
        for row in rows:
            cells = list(map(_escape_formula, row))
            (quoting if any("\r" in cell for cell in cells) else plain).writerow(cells)


def _escape_formula(value: object) -> str:
    text = "" if value is None else str(value)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text
