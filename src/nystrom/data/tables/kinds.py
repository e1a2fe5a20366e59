"""Deciding from the training table what kind each column is, and which are left out."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import asdict, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.inputs import Block
from nystrom.core.messages import counted, listed, notice, quoted, warn
from nystrom.data.rows.arrays import PRECISION_ADVICE, loses_precision
from nystrom.data.tables.blocks import guess_block, make_block
from nystrom.data.tables.categories import CategoryColumn, count_categories
from nystrom.data.tables.cells import Numbers, distinct_words, is_text, matches
from nystrom.data.tables.choices import DROPPED, ColumnChoices
from nystrom.data.tables.columns import Column, IgnoredColumn, finite_numbers, is_unnamed
from nystrom.data.tables.dates import DateColumn, are_dates_throughout, holds_dates
from nystrom.data.tables.durations import DurationColumn, are_durations_throughout, holds_durations
from nystrom.data.tables.format1 import learn_imputed_column
from nystrom.data.tables.ids import FEW_DISTINCT, has_id_name, is_numeric_id, is_plain_id, is_string_id
from nystrom.data.tables.numbers import ExposureColumn, NumberColumn, TimeColumn
from nystrom.data.tables.relevance import KnownTargets, are_phrases, kind_that_predicts
from nystrom.data.tables.table import TEXT_COLUMN, AmbiguousError, Table
from nystrom.data.tables.units import mixed_units

_AMOUNT = r"^[+-]?([$€£¥]\p{Zs}?[+-]?\d[\d.,]*|\d[\d.,\p{Zs}]*[%$€£¥])$"
_HEADINGS = {"number": "Numbers", "category": "Categories", "date": "Dates", "duration": "Times and durations"}
_HEADINGS |= {"text": "Texts", "image": "Images", "time": "Numbers", "exposure": "Exposure"}
_IDS, _CONSTANT, _EMPTY = "as ids or names", "as constant", "as empty"
_MOST_SHOWN = 12


class _Decision(NamedTuple):
    """A column, if it is part of the input tensor, and the reason if the model ignores it."""

    column: Column | Block | None
    left_out: str | None = None


def learn_columns(
    table: Table, targets: Collection[str], choices: ColumnChoices, known: KnownTargets | None = None
) -> tuple[list[Column], list[Block]]:
    """Decide how each column but the ``targets`` is encoded, and say so. The result may be empty."""
    chosen = choices.by_index(table, targets)
    inputs = []
    for index, name in enumerate(table.names):
        if is_unnamed(name) and index not in chosen:
            if distinct_words(table.cells(index))[0] != [""]:
                warn(f"Column {index + 1} of {table.source} has no name, like a saved index, and is left out.")
        elif chosen.get(index) == DROPPED or (table.find(name) == index and name not in targets):
            inputs.append(index)
    if choices.version == 1 or choices.by_shape:
        table, known = replace(table, reads_units=False), None
    if choices.version == 1:
        imputed = [learn_imputed_column(table, index) for index in inputs if chosen.get(index) != DROPPED]
        return [column for column in imputed if column], []

    decisions = {index: _learn_for_role(table, index, chosen.get(index), choices) for index in inputs}
    ids = [index for index in inputs if decisions[index].left_out == _IDS]
    if known is not None:
        others = [index for index in inputs if not decisions[index].left_out]
        kept = {index: kind for index in ids if (kind := kind_that_predicts(table, index, known, others, choices))}
        decisions |= {index: _learn(table, index, kind, choices) for index, kind in kept.items()}
        if names := listed(table.names[index] for index in kept):
            warn(
                f"Columns that look like ids, but are kept since they predict the target: {names}. "
                "If one only numbers the rows, leave it out with --data.drop."
            )
    if all(decision.left_out for decision in decisions.values()):
        # With nothing else to learn from, a running number is the measurement.
        decisions |= {index: _learn(table, index, "number", choices) for index in ids if decisions[index].column}
    if choices.blocks and all(decision.left_out for decision in decisions.values()):
        # So are what look like names, such as headlines or products.
        decisions |= {index: _learn(table, index, "text", choices) for index in ids if are_phrases(table, index)}
    table.warn_of_ambiguous_points(index for index in range(len(table.names)) if chosen.get(index) in (None, "number"))
    _summarize(table, decisions)
    found = [decision.column for decision in decisions.values()]
    return [each for each in found if isinstance(each, Column)], [each for each in found if isinstance(each, Block)]


def _learn_for_role(table: Table, index: int, kind: str | None, choices: ColumnChoices) -> _Decision:
    role = choices.roles.get(index)
    if role == "exposure":
        return _Decision(ExposureColumn.learn(table, index, finite_numbers(table, index, table.numbers(index))))
    decision = _learn(table, index, kind, choices)
    if role == "time" and isinstance(decision.column, NumberColumn):
        return _Decision(TimeColumn(**asdict(decision.column)))
    return decision


def _learn(table: Table, index: int, kind: str | None, choices: ColumnChoices) -> _Decision:
    if kind == DROPPED:
        return _Decision(None, "on request")
    if kind is None and table.row_names is not None and table.names[index] == TEXT_COLUMN:
        kind = "text"
    if kind in ("text", "image"):
        if not choices.blocks:
            raise InputError(
                f"{quoted(table.names[index])} is to be {kind}, but this model has no backbone for that. "
                "Leave the column out, or use `nystrom fit` with its default backbone."
            )
        return _Decision(make_block(table, index, kind))
    if kind == "category":
        return _learn_categories(table, index, choices, forced=True)
    if kind == "number":
        return _learn_numbers(table, index, table.numbers(index), forced=True)
    if kind == "date":
        return _Decision((DurationColumn if holds_durations(table, index) else DateColumn).learn(table, index))
    if not table.is_declared_category(index):
        return _guess(table, index, choices)
    declared = _learn_categories(table, index, choices)
    if choices.by_shape:
        return declared
    # People give that dtype to whole frames, to save memory.
    if declared.left_out == _IDS:
        return _guess(table, index, choices)
    return _Decision(block) if choices.blocks and (block := guess_block(table, index)) else declared


def _guess(table: Table, index: int, choices: ColumnChoices) -> _Decision:
    """Return the first reading that fits the whole column."""
    durations = holds_durations(table, index)
    if durations and (choices.by_shape or are_durations_throughout(table, index)):
        return _Decision(DurationColumn.learn(table, index))
    if not durations and holds_dates(table, index):
        if choices.by_shape or are_dates_throughout(table, index):
            return _learn_dates(table, index, choices)
        warn(f"Column {quoted(table.names[index])} is not clearly dates. If it is, call it a date in --data.kinds.")
    numbers = table.numbers(index)
    if numbers.words.any():
        mostly_words = numbers.words.sum() > np.isfinite(numbers.values).sum()
        if choices.blocks and mostly_words and (block := guess_block(table, index)):
            return _Decision(block)
        # Beside 10 mg and 20 mg, placebo is no slip.
        if not (table.unit(index) and len(table.columns[index].unique()) <= FEW_DISTINCT):
            _check_words(table, index, numbers)
        decision = _learn_categories(table, index, choices)
        if isinstance(decision.column, CategoryColumn) and len(decision.column.categories) > FEW_DISTINCT:
            _warn_of_mixed_units(table, index)
        return decision
    if not choices.by_shape and _are_versions(table.columns[index], numbers):
        warn(
            f"Column {quoted(table.names[index])} has both 1.1 and 1.10 or the like, as versions do, and is read as "
            "categories. If those are equal, call it a number in --data.kinds."
        )
        return _learn_categories(table, index, choices)
    if _has_leading_zeros(table.columns[index], numbers) and (codes := _learn_categories(table, index, choices)).column:
        return codes
    return _learn_numbers(table, index, numbers)


def _learn_dates(table: Table, index: int, choices: ColumnChoices) -> _Decision:
    try:
        return _Decision(DateColumn.learn(table, index))
    except AmbiguousError as error:
        warn(f"{error} As they are, they are read as text.")
        return _learn_categories(table, index, choices)


def _learn_numbers(table: Table, index: int, numbers: Numbers, *, forced: bool = False) -> _Decision:
    name, values = table.names[index], finite_numbers(table, index, numbers)
    known = values[~np.isnan(values)]
    if not len(known):
        return _Decision(None, _EMPTY)
    # A number with a unit is a measurement.
    forced = forced or bool(table.unit(index) and not has_id_name(name))
    if not forced and is_plain_id(name, numbers):
        return _Decision(None, _IDS)
    if len(known) == len(values) and known.min() == known.max():
        return _Decision(IgnoredColumn(name), _CONSTANT)
    if not forced and is_numeric_id(name, known):
        return _Decision(IgnoredColumn(name), _IDS)
    if loses_precision(known):
        warn(f"Column {quoted(name)} {PRECISION_ADVICE}")
    return _Decision(NumberColumn.learn(table, index, values))


def _learn_categories(table: Table, index: int, choices: ColumnChoices, *, forced: bool = False) -> _Decision:
    counts = count_categories(table.cells(index), whole_numbers_match=not choices.by_shape)
    if len(counts) == 1:
        return _Decision(None, _EMPTY if "" in counts else _CONSTANT)
    if not forced and is_string_id(counts):
        return _Decision(None, _IDS)
    return _Decision(CategoryColumn.learn(table.names[index], counts))


def _are_versions(cells: pa.Array, numbers: Numbers) -> bool:
    """Whether a few values such as 1.1 and 1.10 would become one as numbers."""
    if not is_text(cells) or len(np.unique(numbers.values)) > 2 * FEW_DISTINCT:
        return False
    filled = cells.filter(~np.isnan(numbers.values)).unique()
    collide = len(filled) > len(np.unique(numbers.values[~np.isnan(numbers.values)]))
    return collide and bool(matches(filled, r"^\d+\.[1-3]?\d$").all())


def _warn_of_mixed_units(table: Table, index: int) -> None:
    if (units := mixed_units(table.columns[index])) and not all(len(unit) == 1 for unit in units):
        name = quoted(table.names[index])
        warn(f"Column {name} mixes the units {listed(units)}, and so is read as categories. Convert it to one unit.")


def _has_leading_zeros(cells: pa.Array, numbers: Numbers) -> bool:
    """Whether a column holds only digits, and some cell is like 007."""
    if not is_text(cells) or not matches(cells, r"^0\d+$").any():
        return False
    return bool((matches(cells, r"^\d+$") | np.isnan(numbers.values)).all())


def _check_words(table: Table, index: int, numbers: Numbers) -> None:
    """Refuse to take a column for text if it is meant to be numbers, and say so if it might be."""
    words, known = table.columns[index].filter(numbers.words), numbers.values[~np.isnan(numbers.values)]
    first = table.describe(index, int(numbers.words.argmax()))
    if matches(words, _AMOUNT).all():
        raise InputError(f"{first}, unlike other cells. Give all of them the same currency or sign, or none.")
    many_numbers = len(np.unique(known)) > FEW_DISTINCT
    if len(words) > len(known) and not many_numbers:
        return
    if matches(table.columns[index], r"(?i)^(true|false)$").sum() == len(known):
        return
    rare = len(words) <= max(1, len(table) // 20)
    if rare or (many_numbers and len(words.unique()) <= FEW_DISTINCT):
        others = f" (and {counted(len(words) - 1, 'more such cell')})" if len(words) > 1 else ""
        raise InputError(
            f"{first} among numbers{others}. Correct or empty it; "
            f"if the column holds categories, add --data.kinds '{{{table.names[index]}: category}}'."
        )
    warn(f"{first} among numbers, and so many other words that the column is read as categories.")


def _summarize(table: Table, decisions: dict[int, _Decision]) -> None:
    """Say what each column was taken for, in one line for each outcome."""
    names = defaultdict(list)
    for index, (column, reason) in decisions.items():
        heading = _HEADINGS[column.kind] if column and not reason else f"Columns left out {reason}"
        names[heading].append(table.names[index])
    numbers = [each for each, _ in decisions.values() if isinstance(each, NumberColumn) and each.unit]
    if numbers:
        notice(f"Units: {listed((f'{each.name} in {each.unit}' for each in numbers), _MOST_SHOWN)}.")
    for heading in sorted(names, key=lambda heading: heading not in _HEADINGS.values()):
        line = f"{heading} ({len(names[heading]):,}): {listed(names[heading], _MOST_SHOWN)}."
        if heading.endswith(_IDS):
            warn(f"{line} --data.id keeps one as the rows' names, and --data.kinds as an input.")
        else:
            notice(line)
