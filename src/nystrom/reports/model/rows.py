"""The rows that a report is about: where they were read from, and what they were predicted to be."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import torch
from torch import Tensor

from nystrom.core.messages import hushed
from nystrom.data import Rows, Schema
from nystrom.data.formats.discovery import find_splits
from nystrom.data.formats.raw import RawSplit
from nystrom.data.reading.assembly import expected_names
from nystrom.data.tables.table import Table
from nystrom.model.calibration_data import KeptRows


def read_raw(path: str | os.PathLike[str], schema: Schema, target: Any = None) -> dict[str, RawSplit]:
    """Return the splits at a path as they were found. A data set made of these needs no second look at the files."""
    readers = find_splits(path, expected_names(target or schema.target, schema))
    return {name: read() for name, read in readers.items()}


@dataclass(frozen=True)
class Source:
    """Inputs, and the raw split that holds them, if it is at hand."""

    rows: Rows
    raw: RawSplit | None = None

    def with_table(self, schema: Schema) -> tuple[Rows, Table | None]:
        """Return all of a table's rows, labelled or not. Only its cells tell a gap from an unseen category."""
        if not (schema.columns and isinstance(self.raw, Table)):
            return self.rows, None
        with hushed():
            return schema.encode(self.raw), self.raw

    def index_of(self, name: str) -> int | None:
        """Return where the row with this id is, unless several have it."""
        return self._indices.get(name)

    @cached_property
    def _indices(self) -> dict[str, int]:
        counts = Counter(self.rows.ids)
        return {name: index for index, name in enumerate(self.rows.ids) if counts[name] == 1}

    def row_number(self, name: str) -> int | None:
        """Return the row in which a spreadsheet shows an id that counts from 0 below the header."""
        # Frames and Parquet files have no lines, and so no first number.
        if not (isinstance(self.raw, Table) and self.raw.first_number):
            return None
        digits = name.removeprefix("train:")
        is_counted = digits.isdecimal() and (self.rows.numbered or digits != name)
        return self.raw.first_number + int(digits) if is_counted else None


@dataclass(frozen=True)
class Predicted:
    """Labelled rows and the outputs that they got. ``source`` has their inputs under the same ids, if it is at hand."""

    ids: Sequence[str]
    targets: Tensor
    outputs: Tensor
    source: Source | None = None
    groups: Tensor | None = None
    weights: Tensor | None = None

    @classmethod
    def of_kept(cls, kept: KeptRows, source: Source | None) -> Self:
        return cls(kept.ids, kept.targets.cpu(), kept.values.cpu(), source)

    def joined(self, other: "Predicted") -> Self:
        """Return these rows, and then those of ``other`` that are not among them."""
        known = set(self._keys())
        new = [index for index, key in enumerate(other._keys()) if key not in known]
        if not new:
            return self
        return replace(
            self,
            ids=[*self.ids, *(other.ids[index] for index in new)],
            targets=torch.cat([self.targets, other.targets[new]]),
            outputs=torch.cat([self.outputs, other.outputs[new]]),
            groups=None,
            weights=None,
        )

    def _keys(self) -> list[tuple[str, str]]:
        """Ids may repeat, so a row is known by its target too."""
        return list(zip(self.ids, map(str, self.targets.tolist()), strict=True))
