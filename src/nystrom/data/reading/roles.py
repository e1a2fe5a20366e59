"""The columns that tell how a row is used: its weight, its group, its time, its id and its exposure."""

import hashlib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, replace

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import counted, listed, notice, quoted, warn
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
    """The columns named by ``--data.weight``, ``--data.split_by``, ``--data.time`` and so on.

    Only the table that a model is fitted on must have them, but for the exposure, which is an input.
    """

    weight: str | None = None
    split_by: str | None = None
    time: str | None = None
    id: str | None = None
    exposure: str | None = None

    def check(self, training: RawSplit, targets: Collection[str]) -> None:
        """Refuse a column that the training data lacks, that is empty, or that is its target."""
        for role, name in asdict(self).items():
            if name is None:
                continue
            given = f"--data.{role} is {quoted(name)}"
            if not isinstance(name, str):
                raise InputError(f"{given}, but it must name a column. Add the values to the table as one.")
            if not isinstance(training, Table):
                raise InputError(f"{given}, but {training.source} has no named columns. Leave it out, or give a table.")
            if (index := training.find(name)) is None:
                raise InputError(f"{given}, but {training.source} has only {listed(training.names)}. Name one of them.")
            if training.names[index] in targets:
                raise InputError(f"{given}, which is the target. Name another column.")
            if _filled_column(training, name) is None:
                raise InputError(f"{given}, but that column of {training.source} is empty. Fill it, or name another.")

    def choose_inputs(self, training: RawSplit, choices: ColumnChoices) -> ColumnChoices:
        """Add to the user's choices that weights, groups and ids are no inputs, and a numeric time no row number."""
        if not isinstance(training, Table):
            return choices
        kinds = dict(choices.kinds)
        index = _filled_column(training, self.time)
        if index is not None and index not in choices.by_index(training) and _is_numeric(training, index):
            kinds[training.names[index]] = "number"
        roles = {
            each: role
            for role in ("time", "exposure")
            if (each := _filled_column(training, getattr(self, role))) is not None
        }
        hidden = [name for name in (self.weight, self.split_by, self.id) if name is not None]
        choices = replace(choices, kinds=kinds, drop=[*choices.dropped, *hidden], roles=roles)
        if choices.by_index(training).get(_filled_column(training, self.exposure), "number") != "number":  # type: ignore[arg-type]
            raise InputError(
                f"--data.exposure is {quoted(self.exposure)}, which has another use too. Give it only one."
            )
        return choices

    def without_zero_weights(self, raw_splits: Mapping[str, RawSplit]) -> dict[str, RawSplit]:
        """Remove the rows of weight 0 before anything is learned, so that they set no class, median or landmark."""
        kept = dict(raw_splits)
        for name, raw in raw_splits.items():
            if not isinstance(raw, Table) or name == "unlabeled" or (index := _filled_column(raw, self.weight)) is None:
                continue
            zero = raw.numbers(index).values == 0
            if zero.all():
                raise InputError(
                    f"{raw.source}: column {quoted(raw.names[index])} (--data.weight) is 0 in every row. "
                    "Give some rows a weight above 0."
                )
            if zero.any():
                notice(f"{raw.source}: {counted(int(zero.sum()), 'row')} of weight 0, left out.")
                kept[name] = raw.filter(~zero)
        return kept

    def name_rows(self, rows: Rows, raw: RawSplit | None, remembered: str | None) -> Rows:
        """Return the rows of ``raw`` under their ids. Later data may lack the column that a model ``remembered``."""
        name = self.id or remembered
        if name is None:
            return rows
        if isinstance(raw, Table) and (index := raw.find(name)) is not None:
            return rows.named(raw.texts(index))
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
            field: torch.from_numpy(reader(raw, index, labelled.nonzero()[:, 0].numpy()))
            for field, (reader, name) in readers.items()
            if (index := _filled_column(raw, name)) is not None
        }


NO_ROLES = Roles()


def _filled_column(table: Table, name: str | None) -> int | None:
    """Return the index of the named column, unless it is absent or empty throughout."""
    index = None if name is None else table.find(name)
    if index is None or not any(cell.as_py() not in (None, "") for cell in table.cells(index)):
        return None
    return index


def _is_numeric(table: Table, index: int) -> bool:
    return not (holds_dates(table, index) or holds_durations(table, index) or table.numbers(index).words.any())


def _weights(table: Table, index: int, rows: np.ndarray) -> np.ndarray:
    weights = table.numbers(index).values[rows]
    if (invalid := ~np.isfinite(weights) | (weights < 0)).any():
        raise InputError(
            f"{table.describe(index, int(rows[invalid.argmax()]))}, but --data.weight takes finite numbers from 0 up. "
            "Correct it; a weight of 0 leaves the row out."
        )
    mean = (weights / len(weights)).sum()
    if not USUAL_MEAN_WEIGHTS[0] <= mean <= USUAL_MEAN_WEIGHTS[1]:
        weights = weights / mean
    return weights.astype(np.float32).clip(min=np.finfo(np.float32).tiny)


def _groups(table: Table, index: int, rows: np.ndarray) -> np.ndarray:
    """Return a hash of each row's group, which is the same in every file however the cell is cased or typed."""
    words, codes = distinct_words(table.cells(index))
    digests = b"".join(hashlib.blake2b(label_key(word).casefold().encode(), digest_size=8).digest() for word in words)
    groups = np.frombuffer(digests, np.int64)[codes[rows]]
    if len(empty := np.flatnonzero(np.array([not word for word in words])[codes[rows]])):
        warn(f"{table.source}: {counted(len(empty), 'row')} without {quoted(table.names[index])}, each its own group.")
        groups[empty] = empty
    return groups


def _times(table: Table, index: int, rows: np.ndarray) -> np.ndarray:
    times = _read_times(table, index)[rows]
    if (unknown := np.isnan(times)).any():
        name = quoted(table.names[index])
        warn(f"{table.source}: {counted(int(unknown.sum()), 'row')} without {name}, taken to be the earliest.")
    return np.where(unknown, -np.inf, times)


def _read_times(table: Table, index: int) -> np.ndarray:
    if holds_durations(table, index):
        return DurationColumn.learn(table, index).seconds(table, index)[0]
    if (dates := read_dates(table, index)) is not None:
        return dates
    numbers = table.numbers(index)
    if numbers.words.any():
        raise InputError(
            f"{table.describe(index, int(numbers.words.argmax()))}, but --data.time takes numbers or dates. "
            "Correct or empty it."
        )
    return numbers.values
