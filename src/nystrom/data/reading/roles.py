"""The columns that tell how a row is used: its weight, its group, its time and its id."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import counted, listed, notice, quoted
from nystrom.data.formats.raw import RawSplit
from nystrom.data.rows.base import Rows
from nystrom.data.tables.cells import distinct_words
from nystrom.data.tables.choices import ColumnChoices
from nystrom.data.tables.dates import holds_dates, read_dates
from nystrom.data.tables.durations import DurationColumn, holds_durations
from nystrom.data.tables.table import Table
from nystrom.data.targets.classes import label_key

#: Penalties are searched for on the scale of unit weights, so weights whose mean lies outside this are rescaled.
USUAL_MEAN_WEIGHTS = (0.1, 10.0)


@dataclass(frozen=True)
class Roles:
    """The columns named by ``--data.weight``, ``--data.split_by``, ``--data.time`` and ``--data.id``.

    Only the table that a model is fitted on must have them.
    """

    weight: str | None = None
    split_by: str | None = None
    time: str | None = None
    id: str | None = None

    def check(self, training: RawSplit, targets: Collection[str]) -> None:
        """Refuse a column that the training data lacks, that is empty, or that is its target."""
        for role, name in asdict(self).items():
            if name is None:
                continue
            given = f"--data.{role} is {quoted(name)}"
            if not isinstance(training, Table):
                raise InputError(f"{given}, but {training.source} has no named columns. Leave it out, or give a table.")
            if (place := training.find(name)) is None:
                raise InputError(f"{given}, but {training.source} has only {listed(training.names)}. Name one of them.")
            if training.names[place] in targets:
                raise InputError(f"{given}, which is the target. Name another column.")
            if _filled_column(training, name) is None:
                raise InputError(f"{given}, but that column of {training.source} is empty. Fill it, or name another.")

    def choose_inputs(self, training: RawSplit, choices: ColumnChoices) -> ColumnChoices:
        """Add to the user's choices that weights, groups and ids are no inputs, and a numeric time no row number."""
        if not isinstance(training, Table):
            return choices
        kinds, place = dict(choices.kinds), _filled_column(training, self.time)
        if place is not None and place not in choices.by_index(training) and _is_numeric(training, place):
            kinds[training.names[place]] = "number"
        hidden = [name for name in (self.weight, self.split_by, self.id) if name is not None]
        return replace(choices, kinds=kinds, drop=[*choices.dropped, *hidden])

    def without_zero_weights(self, raw_splits: Mapping[str, RawSplit]) -> dict[str, RawSplit]:
        """Remove the rows of weight 0 before anything is learnt, so that they set no class, median or landmark."""
        kept = dict(raw_splits)
        for name, raw in raw_splits.items():
            if isinstance(raw, Table) and name != "unlabeled":
                kept[name] = _without_zero_weights(raw, _filled_column(raw, self.weight))
        return kept

    def name_rows(self, rows: Rows, raw: RawSplit | None, remembered: str | None) -> Rows:
        """Return the rows of ``raw`` under their ids. Later data may lack the column that a model ``remembered``."""
        name = self.id or remembered
        if name is None:
            return rows
        if isinstance(raw, Table) and (place := raw.find(name)) is not None:
            return rows.named(raw.texts(place))
        source = raw.source if raw else "The input"
        if name != remembered:
            raise InputError(f"--data.id is {quoted(name)}, but {source} has no such column. Add it, or name another.")
        notice(f"{source} has no column {quoted(name)}, so its ids are row numbers.")
        return rows

    def read(self, raw: RawSplit, labelled: Tensor) -> dict[str, Tensor]:
        """Return the ``weights``, ``groups`` and ``times`` of the labelled rows, as far as the split has them."""
        if not isinstance(raw, Table):
            return {}
        readers = {"weights": (_weights, self.weight), "groups": (_groups, self.split_by), "times": (_times, self.time)}
        return {
            field: torch.from_numpy(reader(raw, place, labelled.nonzero()[:, 0].numpy()))
            for field, (reader, name) in readers.items()
            if (place := _filled_column(raw, name)) is not None
        }


NO_ROLES = Roles()


def _filled_column(table: Table, name: str | None) -> int | None:
    """Return the place of the named column, unless it is absent or empty throughout."""
    place = None if name is None else table.find(name)
    if place is None or not any(cell.as_py() not in (None, "") for cell in table.cells(place)):
        return None
    return place


def _is_numeric(table: Table, place: int) -> bool:
    return not (holds_dates(table, place) or holds_durations(table, place) or table.numbers(place).words.any())


def _without_zero_weights(table: Table, place: int | None) -> Table:
    if place is None or not (zero := table.numbers(place).values == 0).any():
        return table
    if zero.all():
        raise InputError(
            f"{table.source}: column {quoted(table.names[place])} (--data.weight) is 0 in every row. "
            "Give some rows a weight above 0."
        )
    notice(f"{table.source}: {counted(int(zero.sum()), 'row')} of weight 0, left out.")
    return table.filter(~zero)


def _weights(table: Table, place: int, rows: np.ndarray) -> np.ndarray:
    weights = table.numbers(place).values[rows]
    if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
        raise InputError(
            f"{table.describe(place, int(rows[invalid.argmax()]))}, but --data.weight takes finite numbers from 0 up. "
            "Correct it; a weight of 0 leaves the row out."
        )
    mean = (weights / len(weights)).sum()
    if not USUAL_MEAN_WEIGHTS[0] <= mean <= USUAL_MEAN_WEIGHTS[1]:
        weights = weights / mean
    return weights.astype(np.float32).clip(min=np.finfo(np.float32).tiny)


def _groups(table: Table, place: int, rows: np.ndarray) -> np.ndarray:
    """Return a hash of each row's group, which is the same in every file however the cell is cased or typed."""
    words, codes = distinct_words(table.cells(place))
    digests = b"".join(hashlib.blake2b(label_key(word).casefold().encode(), digest_size=8).digest() for word in words)
    groups = np.frombuffer(digests, np.int64)[codes[rows]]
    if len(empty := np.flatnonzero(np.array([not word for word in words])[codes[rows]])):
        notice(
            f"{table.source}: {counted(len(empty), 'row')} without {quoted(table.names[place])}, each its own group."
        )
        groups[empty] = empty
    return groups


def _times(table: Table, place: int, rows: np.ndarray) -> np.ndarray:
    times = _read_times(table, place)[rows]
    if (unknown := np.isnan(times)).any():
        name = quoted(table.names[place])
        notice(f"{table.source}: {counted(int(unknown.sum()), 'row')} without {name}, taken to be the earliest.")
    return np.where(unknown, -np.inf, times)


def _read_times(table: Table, place: int) -> np.ndarray:
    if holds_durations(table, place):
        return DurationColumn.learn(table, place).seconds(table, place)[0]
    if (dates := read_dates(table, place)) is not None:
        return dates
    numbers = table.numbers(place)
    if numbers.words.any():
        raise InputError(
            f"{table.describe(place, int(numbers.words.argmax()))}, but --data.time takes numbers or dates. "
            "Correct or empty it."
        )
    return numbers.values
