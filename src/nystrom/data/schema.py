"""All that is needed to read new inputs as the training inputs were read."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field, replace
from itertools import product
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.format1 import upgrade_schema
from nystrom.core.inputs import Block, Field, ImageFormat, InputSpec, MixedFormat, NumberFormat, TextFormat
from nystrom.core.messages import listed, quoted, reason
from nystrom.data.formats.frames import as_array, as_table, is_frame
from nystrom.data.formats.libsvm import densify, index_base
from nystrom.data.formats.memory import ITEM, are_items, as_images, separate_targets
from nystrom.data.formats.raw import RawArray, RawImages, RawSparse, RawSplit
from nystrom.data.rows.arrays import ArrayRows, check_numbers, chunk_slices
from nystrom.data.rows.base import Rows
from nystrom.data.rows.images import ImageRows
from nystrom.data.rows.mixed import read_blocks
from nystrom.data.tables.choices import VERSION
from nystrom.data.tables.columns import Column, IgnoredColumn, is_unnamed
from nystrom.data.tables.encoding import column_from_dict, column_to_dict, encode_columns
from nystrom.data.tables.format1 import ImputedColumn
from nystrom.data.tables.table import TARGET_NAMES, Table
from nystrom.data.targets.tasks import DEFAULT_TASK, TaskName
from nystrom.tasks import MultiLabel, Regression, Task, make_task
from nystrom.tasks.tweedie import Objective


@dataclass(frozen=True)
class Schema:
    """What a data set's inputs and targets are, and how files turn into them.

    Attributes:
        kind: A "table" has columns that the model should scale; "features" keep their relative scale; a
            "mixed" table has ``blocks`` too.
        task: Whether the targets are classes or numbers.
        classes: The sorted labels, as typed; empty for regression.
        shape: The shape of one input row.
        image: The format in which images are read.
        n_targets: The numbers in a row's regression target.
        target: The name of a table's target column, or of several.
        columns: How each input column of a table with a header is encoded.
        index_base: The index of a LIBSVM file's first column.
        groups: The class that each label is merged into; empty if none is.
        version: The version of the encoding, which a stored schema keeps.
        copies_together: Whether copies of a row are held out together.
        rarest: The index of the class that had the fewest training rows.
        id_column: The column that named the training table's rows.
        blocks: A table's columns of texts and images.
        thresholds: For several labels a row, the probability from which each is predicted.
        dtype: The dtype of the rows. Only a user's own tensors, such as token ids, keep another than float32.
        array_columns: The names given to the columns of a training array. Later arrays hold such cells, not codes.
        objective: The loss that was asked for, for regression.
        nonnegative: For each regression target, whether it was never below zero in training.
    """

    kind: Literal["table", "features", "images", "mixed"]
    task: TaskName = DEFAULT_TASK
    classes: list[Any] = field(default_factory=list)
    shape: tuple[int, ...] = ()
    image: ImageFormat | None = None
    n_targets: int = 1
    target: str | list[str] | None = None
    columns: list[Column] = field(default_factory=list)
    index_base: int | None = None
    groups: dict[str, str] = field(default_factory=dict)
    version: int = VERSION
    copies_together: bool = True
    rarest: int | None = None
    id_column: str | None = None
    blocks: list[Block] = field(default_factory=list)
    thresholds: list[float] = field(default_factory=list)
    dtype: str = "float32"
    array_columns: list[str] = field(default_factory=list)
    objective: Objective | None = None
    nonnegative: list[bool] = field(default_factory=list)

    def __setstate__(self, state: dict[str, Any]) -> None:
        # A model that was pickled whole lacks the fields that later formats have added.
        self.__dict__.update(vars(Schema(state["kind"])) | state)

    @property
    def has_column_stage(self) -> bool:
        """Whether rows hold NaN for gaps and codes for categories, which the model turns into features."""
        return (self.kind == "table" and self.version > 1) or (self.kind == "mixed" and bool(self.columns))

    @property
    def is_text(self) -> bool:
        """Whether a row is one text and nothing else."""
        return not self.columns and [block.kind for block in self.blocks] == ["text"]

    @property
    def has_items(self) -> bool:
        """Whether rows are or hold images or texts, which people would want to see."""
        return bool(self.image or self.blocks)

    def with_blocks(self, blocks: Sequence[Block]) -> Schema:
        width = sum(column.width for column in self.columns) + sum(block.width for block in blocks)
        return replace(self, kind="mixed" if blocks else self.kind, blocks=list(blocks), shape=(width,))

    @property
    def fields(self) -> list[Field]:
        """What each number in a row is, for a table that has a column stage."""
        named = [each for index, column in enumerate(self.columns) for each in column.fields(index)]
        return named or [Field(index) for index in range(self.shape[0])]

    @property
    def column_of_each_input(self) -> list[int]:
        """For each number in a table's row, the index of the column that it comes from."""
        widths = [column.width for column in self.columns] or [1] * (0 if self.blocks else self.shape[0])
        return [index for index, width in enumerate(widths) for _ in range(width)]

    @property
    def input_names(self) -> list[str]:
        """The names of a table's columns, and then of its texts and images. Columns without names have numbers."""
        named = [each.name for each in self.columns] + [each.name for each in self.blocks]
        return named or [str(index + (self.index_base or 0)) for index in range(self.shape[0])]

    @property
    def used_inputs(self) -> list[int]:
        """The places among those names of the columns that the model reads."""
        ignored = {index for index, column in enumerate(self.columns) if isinstance(column, IgnoredColumn)}
        return [index for index in range(len(self.input_names)) if index not in ignored]

    @property
    def first_fields(self) -> dict[int, int]:
        """For each plain column that is used, the first of its inputs, from which any others follow."""
        firsts = {column: index for index, column in reversed(list(enumerate(self.column_of_each_input)))}
        return {column: firsts[column] for column in self.used_inputs if column in firsts}

    @property
    def used_names(self) -> list[str]:
        return list(map(self.input_names.__getitem__, self.used_inputs))

    @property
    def exposure_feature(self) -> int | None:
        """The place of any exposure among the features, whose first ones are the fields that are no codes."""
        roles = [each.role for column in self.columns for each in column.fields(0) if each.role != "code"]
        return roles.index("exposure") if "exposure" in roles else None

    @property
    def inputs(self) -> InputSpec:
        return MixedFormat(tuple(self.blocks)) if self.blocks else self.image or NumberFormat(self.shape)

    def to_task(self) -> Task:
        if self.task == MultiLabel.name:
            return MultiLabel(tuple(self.classes), tuple(self.thresholds))
        task = make_task(self.classes, self.n_targets, self.rarest, self.objective)
        if not isinstance(task, Regression):
            return task
        named = isinstance(self.target, list) and len(self.target) == self.n_targets
        names = map(str, self.target if named else range(self.n_targets)) if self.n_targets > 1 else ()  # type: ignore[arg-type]
        return replace(task, names=tuple(names), nonnegative=tuple(self.nonnegative))

    def to_dict(self) -> dict[str, Any]:
        """Return the schema as builtin data that JSON can hold. Checkpoints keep it, so keys are only ever added."""
        stored = {**asdict(self), "shape": list(self.shape), "columns": list(map(column_to_dict, self.columns))}
        # Studies and exported files hold schemas too, so one that uses none of these keeps its earlier form.
        usual: dict[str, Any] = {"dtype": "float32", "array_columns": [], "objective": None, "nonnegative": []}
        return {key: value for key, value in stored.items() if key not in usual or value != usual[key]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Schema:
        try:
            values = copy.deepcopy(upgrade_schema(stored))
            if (version := values["version"]) > VERSION:
                raise InputError(f"The data description has format {version}, newer than {VERSION}. Upgrade nystrom.")
            values["shape"] = tuple(values["shape"])
            values["image"] = ImageFormat(**values["image"]) if values.get("image") else None
            values["columns"] = [column_from_dict(column) for column in values.get("columns", ())]
            values["blocks"] = list(map(_block_from_dict, values.get("blocks", ())))
            return cls(**values)
        except (KeyError, TypeError) as error:
            raise InputError(f"The data description is damaged ({reason(error)}). Use another checkpoint.") from error

    def preprocess(self, inputs: Any) -> Tensor:
        """Return the tensor that training would have seen: unscaled numeric rows, or resized images.

        Args:
            inputs: A frame, a dict of columns, one dict or a list of dicts, an array or tensor, a list of texts, images
                or their paths, a torch or Hugging Face data set, or a DataLoader. Any targets are ignored.
        """
        rows = self.read(inputs)[0]
        return rows[torch.arange(len(rows))]

    def read(self, inputs: Any) -> tuple[Rows, Table | None]:
        """Return the rows of what ``preprocess`` takes, and their table if they are one."""
        raw = self.as_raw(separate_targets(list(inputs) if isinstance(inputs, tuple) else inputs)[0])
        return self.encode(raw), raw if isinstance(raw, Table) else None

    def as_raw(self, inputs: Any) -> RawSplit:
        """Return inputs in memory as a raw split, taking those without names for what this schema reads."""
        if is_frame(inputs):
            return as_table(inputs)
        if isinstance(inputs, ITEM):
            inputs = [inputs]
        if len(self.blocks) == 1 and not self.columns and (are_items(inputs) or np.ndim(inputs[:1]) == 1):
            return as_table({self.blocks[0].name: list(inputs)})
        if are_items(inputs):
            return as_images(inputs) if len(inputs) else RawArray("The input", np.empty((0, *self.shape)))
        array = as_array(inputs)
        if self.array_columns or array.dtype.names or (self.columns and array.dtype.kind in "OUSMm"):
            return as_table(array, self.array_columns or [column.name for column in self.columns])
        if array.dtype.kind == "O":
            with suppress(TypeError, ValueError):
                array = array.astype(np.float64)
        return RawArray("The input", array)

    def encode(self, raw: RawSplit) -> Rows:
        """Return a raw split as rows of this schema's shape."""
        if self.image:
            return _image_rows(raw, self.image)
        if isinstance(raw, Table):
            return self._table_rows(raw)
        if self.blocks:
            names = listed([column.name for column in self.columns] + [block.name for block in self.blocks])
            raise InputError(f"{raw.source} has no named columns, but the model reads {names}. Give a table.")
        if isinstance(raw, RawImages):
            raise InputError(
                f"{raw.source} holds images or paths, but the training data is rows of numbers. Give those."
            )
        if isinstance(raw, RawSparse):
            base = index_base([raw]) if self.index_base is None else self.index_base
            array = densify(raw, base, math.prod(self.shape), strict=self.index_base is None)
            return ArrayRows(array.reshape(len(raw), *self.shape), np.arange(len(raw)), row_ids=raw.places)
        return self.array_rows(raw)

    def array_rows(self, raw: RawArray) -> Rows:
        """Return an array whose rows are already what the model takes."""
        if self.shape:
            check_numbers(raw.array, raw.source, gaps=self.has_column_stage)
        self._check_shape(raw.source, raw.array.shape[1:])
        if self.has_column_stage:
            self._check_codes(raw)
        dtype = getattr(torch, self.dtype)
        if not dtype.is_floating_point and raw.array.dtype.kind == "f" and (raw.array[:] % 1).any():
            raise InputError(f"{raw.source} has fractions, but the model takes {self.dtype}. Give whole numbers.")
        return ArrayRows(raw.array, np.arange(len(raw)), dtype=dtype)

    def _table_rows(self, table: Table) -> Rows:
        array = encode_columns(table, self.columns) if self.columns or self.blocks else self._by_position(table)
        rows = ArrayRows(array, np.arange(len(table)), row_ids=table.places, dtype=getattr(torch, self.dtype))
        if self.blocks:
            return read_blocks(table, rows.named(table.row_names) if table.row_names else rows, self.blocks)
        fields = self.fields if self.has_column_stage else ()
        return replace(rows, ignored=[index for index, each in enumerate(fields) if each.role == "ignored"])

    def _by_position(self, table: Table) -> np.ndarray:
        """Return a table's columns in their order, for training data that had no names to match them by."""
        names = [name for name in table.names if not is_unnamed(name)]
        if targets := [index for name in TARGET_NAMES if (index := table.find(name)) is not None]:
            names.remove(table.names[targets[0]])
        self._check_shape(table.source, (len(names),))
        array = encode_columns(table, [ImputedColumn(name, math.nan) for name in names])
        check_numbers(array, table.source, gaps=self.has_column_stage)
        return array

    def _check_codes(self, raw: RawArray) -> None:
        """Refuse an array that has a category's own number, such as a postcode, in place of its code."""
        coded = [(index, each) for index, each in enumerate(self.fields) if each.role == "code"]
        for span, (index, each) in product(chunk_slices(len(raw), self.shape), coded):
            codes = raw.array[span][:, index]
            if len(wrong := codes[(codes < 0) | (codes >= each.n_categories) | (codes % 1 > 0)]):
                raise InputError(
                    f"{raw.source} has {wrong[0]:g} for {quoted(self.columns[each.column].name)}, which is no code "
                    f"of its {each.n_categories} categories. Give a table with the training columns."
                )

    def _check_shape(self, source: str, shape: tuple[int, ...]) -> None:
        if shape != self.shape:
            found, wanted = (" × ".join(map(str, sizes)) or "single" for sizes in (shape, self.shape))
            coded = any(column.width > 1 for column in self.columns)
            fix = "Give a table with the training columns." if coded else "Give rows of the same width."
            raise InputError(f"{source} has {found} values a row, but the training data has {wanted}. {fix}")


def _image_rows(raw: RawSplit, image: ImageFormat) -> Rows:
    if isinstance(raw, RawImages):
        return ImageRows(raw.root, raw.names, image, raw.in_memory)
    if isinstance(raw, RawArray) and raw.holds_images:
        return ArrayRows(raw.array, np.arange(len(raw)), image)
    if isinstance(raw, Table) and len(raw.images) == 1:
        [(index, images)] = raw.images.items()
        return ImageRows(raw.folder, raw.texts(index), image, images)
    raise InputError(
        f"{raw.source} does not hold images, but the training data does. Give image files, or an array "
        "(n, H, W), (n, H, W, C) or (n, C, H, W) of uint8 or of numbers within [0, 1]."
    )


def _block_from_dict(stored: Mapping[str, Any]) -> Block:
    kind = TextFormat if "tokenizer" in stored["format"] else ImageFormat
    return Block(stored["name"], kind(**stored["format"]))
