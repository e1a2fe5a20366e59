"""The rows that survey tools write below the header: SurveyMonkey's second, and Qualtrics' second and third."""

import re
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from nystrom.core.messages import counted, listed, warn
from nystrom.data.tables.cells import MISSING, is_text, normalize_text, parse_numbers
from nystrom.data.tables.columns import is_unnamed
from nystrom.data.tables.table import Table

MOST_EXTRA_ROWS = 2
#: Without a tool's own words, a header must be unlike the rows below it in so many columns, and so many must be below.
LEAST_ODD_COLUMNS, LEAST_ROWS = 3, 20

#: What SurveyMonkey writes under a question that has one column.
_RESPONSES = ("Response", "Open-Ended Response")
_TOOL_WORDS = re.compile(r"""Open-Ended Response|Response ?ID|Start Date|Recorded Date|\{["']ImportId["']:.*""")


def are_survey_headers(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether two rows are SurveyMonkey's header. Both have many empty cells, and would pass for titles."""
    responses = [index for index, cell in enumerate(second) if cell in _RESPONSES]
    return bool(responses) and not second[0] and all(index < len(first) and first[index] for index in [0, *responses])


def without_survey_headers(table: Table) -> Table:
    """Return the table without any further header rows. The first answers are then its row 0."""
    count = _count_header_rows(table)
    if not count:
        return table
    _warn(table, count, "left out")
    answers = table.filter(np.arange(len(table)) >= count)
    return replace(answers, names=_full_names(table), first_number=int(table.row_numbers[count - 1]) + 1)


def with_blank_survey_headers(table: Table) -> Table:
    """Return the table with empty rows in their place, for a caller that must answer every row."""
    count = _count_header_rows(table)
    if not count:
        return table
    _warn(table, count, "read as empty")
    is_header = np.arange(len(table)) < count
    blank = pa.scalar("", pa.large_string())
    columns = [pc.if_else(is_header, blank, cells) if is_text(cells) else cells for cells in table.columns]
    return replace(table, names=_full_names(table), columns=columns)


def _warn(table: Table, count: int, outcome: str) -> None:
    cells = [cell for column in table.columns if (cell := column[0].as_py())]
    warn(
        f"{table.source} has {counted(count, 'more header row')}, {outcome}. {table.where(0)} reads {listed(cells, 3)}."
    )


def _count_header_rows(table: Table) -> int:
    count = 0
    while count < min(MOST_EXTRA_ROWS, len(table) - 1) and _is_header(table, count):
        count += 1
    return count


def _is_header(table: Table, row: int) -> bool:
    """Whether a row has no number, and has a survey tool's own words or is unlike the rows below it throughout."""
    words = {}
    for index, name in enumerate(table.names):
        cell = table.columns[index][row].as_py()
        # The parts of a question, which have no name above them, may be numbered.
        if cell is None or is_unnamed(name):
            continue
        if not isinstance(cell, str):
            return False
        if cell.lower() not in MISSING:
            words[index] = cell
    if not parse_numbers(pa.array(list(words.values()), pa.large_string())).words.all():
        return False
    below = {index: table.columns[index][row + 1 :] for index in words}
    unique = [index for index, word in words.items() if pc.index(below[index], word).as_py() < 0]
    responses = sum(words[index] in _RESPONSES for index in unique)
    # "Response" is also a value, as in a clinical trial. SurveyMonkey writes it twice, or beside an empty id.
    beside_id = not table.columns[0][row].as_py() and _holds_numbers(table.columns[0][row + 1 :])
    if responses > 1 or (responses and beside_id):
        return True
    # A first row of rare categories is as unlike the others as a header is. But no answer is a word above numbers.
    above_numbers = any(map(_holds_numbers, below.values()))
    if sum(bool(_TOOL_WORDS.fullmatch(words[index])) for index in unique) + above_numbers > 1:
        return True
    if not (above_numbers or all(word.endswith("?") for word in words.values())):
        return False
    if len(unique) < len(words) or len(table) <= LEAST_ROWS:
        return False
    return sum(map(_has_no_words_of_its_own, below.values())) >= LEAST_ODD_COLUMNS


def _has_no_words_of_its_own(cells: pa.Array) -> bool:
    """Whether a column holds numbers or a few recurring words, among which a new word stands out."""
    return 5 * len(cells.unique()) <= len(cells) or _holds_numbers(cells)


def _holds_numbers(cells: pa.Array) -> bool:
    # Qualtrics has a further header row below the first.
    numbers = parse_numbers(cells[1:] if len(cells) > 1 else cells)
    return bool(np.isfinite(numbers.values).any() and not numbers.words.any())


def _full_names(table: Table) -> list[str]:
    """Name the further columns of a question, which only the second row tells apart, as "Question - part"."""
    names = []
    question = ""
    for name, cells in zip(table.names, table.columns, strict=True):
        part = cells[0].as_py()
        if not is_unnamed(name):
            question = name
        elif question and part:
            name = normalize_text(f"{question} - {part}")
        names.append(name)
    return names
