"""Tables and arrays that are in memory: frames, dicts, Hugging Face data sets, NumPy arrays and tensors."""

import sys
from collections.abc import Iterable, Mapping, Sequence, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from PIL import Image
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import reason
from nystrom.data.formats.surveys import with_blank_survey_headers
from nystrom.data.rows.images import ImageSource
from nystrom.data.tables.table import TARGET_NAMES, Table


class _Images(list[Any]):
    """A column whose bytes and paths are known to be images."""


def is_frame(inputs: Any) -> bool:
    """Whether the inputs have named columns."""
    named = isinstance(inputs, Table | Mapping) or _is_records(inputs)
    return named or _is_pandas(inputs) or _is_hugging_face(inputs) or _is_arrow(inputs)


def as_table(inputs: Any, names: Sequence[str] | None = None) -> Table:
    """Return a frame or a 2-D array as a table. An array's columns get ``names``, or else "0", "1" and so on.

    Every row keeps its place, so that answers line up with the frame.
    """
    return inputs if isinstance(inputs, Table) else with_blank_survey_headers(read_frame(inputs, names))


def read_frame(inputs: Any, names: Sequence[str] | None = None) -> Table:
    """Return the same table with every cell as it was given."""
    if isinstance(inputs, Table):
        return inputs
    if _is_pandas(inputs):
        return _of_columns("The DataFrame", inputs.columns, [series for _, series in inputs.items()], len(inputs))
    if _is_hugging_face(inputs):
        return _of_hugging_face(inputs)
    if isinstance(inputs, Mapping) and inputs and all(map(_is_column, inputs.values())):
        return _of_columns("The input", inputs, inputs.values(), max(map(len, inputs.values())))
    if isinstance(inputs, Mapping) or _is_records(inputs):
        records = [inputs] if isinstance(inputs, Mapping) else inputs
        keys = dict.fromkeys(key for record in records for key in record)
        return _of_columns("The input", keys, [[record.get(key) for record in records] for key in keys], len(records))
    if _is_arrow(inputs):
        try:
            found = pa.table(inputs)
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"Cannot read the input as a table: {reason(error)}. Give named columns.") from error
        return _of_columns("The table", found.column_names, found.columns, found.num_rows)
    array = as_array(inputs)
    if array.dtype.names and array.ndim == 1:
        return _of_columns("The input", array.dtype.names, [array[name] for name in array.dtype.names], len(array))
    if array.ndim != 2:
        raise InputError(f"The input has shape {array.shape}. Give one row a sample, as (rows, columns).")
    if names is not None and len(names) != array.shape[1]:
        raise InputError(
            f"The input has {array.shape[1]} values a row, but the model reads {len(names)} columns. "
            "Give a DataFrame with the training columns."
        )
    return _of_columns("The input", names or range(array.shape[1]), array.T, len(array))


def as_array(inputs: Any) -> np.ndarray:
    """Return a plain array in this machine's byte order, in which a masked value is NaN or None."""
    if isinstance(inputs, Tensor):
        # NumPy has no bfloat16.
        return (inputs.float() if inputs.dtype == torch.bfloat16 else inputs).numpy(force=True)
    if isinstance(inputs, np.ma.MaskedArray) and not inputs.dtype.names and np.ma.is_masked(inputs):
        return np.where(np.ma.getmaskarray(inputs), np.nan if inputs.dtype.kind in "biuf" else None, inputs.data)  # type: ignore[arg-type]
    try:
        array = np.asarray(inputs.toarray() if hasattr(inputs, "toarray") else inputs)
    except ValueError as error:
        raise InputError("The input's rows differ in shape. Give an array, a DataFrame or Pillow images.") from error
    return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))


def _is_pandas(inputs: Any) -> bool:
    # pandas is slow to import, and a DataFrame can exist only if it has been imported already.
    return "pandas" in sys.modules and isinstance(inputs, sys.modules["pandas"].DataFrame)


def _is_arrow(inputs: Any) -> bool:
    is_series = isinstance(inputs, pa.ChunkedArray) or hasattr(type(inputs), "dtype")
    return hasattr(inputs, "__arrow_c_stream__") and not is_series


def _is_hugging_face(inputs: Any) -> bool:
    return all(hasattr(type(inputs), name) for name in ("features", "with_format", "__len__"))


def _is_records(inputs: Any) -> bool:
    return isinstance(inputs, list | tuple) and bool(inputs) and all(isinstance(row, Mapping) for row in inputs)


def _is_column(values: Any) -> bool:
    return isinstance(values, Sized) and not isinstance(values, str | bytes) and getattr(values, "ndim", 1) > 0


def _of_hugging_face(dataset: Any) -> Table:
    """Return a data set with its class names in place of their indices, and with its images still encoded."""
    stored = dataset.with_format("arrow")[:]
    columns = dict(zip(stored.column_names, stored.columns, strict=True))
    class_columns = []
    for name, feature in dataset.features.items():
        if type(feature).__name__ == "Image":
            columns[name] = _Images(cell and (cell["bytes"] or Path(cell["path"])) for cell in stored[name].to_pylist())
        elif hasattr(feature, "names"):
            # -1 stands for a label that is withheld.
            codes = stored[name].fill_null(-1).to_numpy()
            columns[name] = pa.DictionaryArray.from_arrays(codes, feature.names, mask=codes < 0)
            class_columns.append(name)
        elif classes := getattr(getattr(feature, "feature", None), "names", None):
            cells = stored[name].to_pylist()
            columns[name] = [cell if cell is None else "|".join(classes[i] for i in cell) or "|" for cell in cells]
            class_columns.append(name)
    table = _of_columns("The data set", columns, columns.values(), stored.num_rows)
    if len(class_columns) == 1 and all(table.find(name) is None for name in TARGET_NAMES):
        return replace(table, target_names=class_columns)
    return table


def _of_columns(source: str, names: Iterable[Any], columns: Iterable[Any], count: int) -> Table:
    """Return a table in which a column of images holds its row numbers, as the keys of ``Table.images``."""
    names = list(map(str, names))
    arrays: list[pa.Array | pa.ChunkedArray] = []
    images: dict[int, dict[str, ImageSource]] = {}
    for name, values in zip(names, columns, strict=True):
        if len(values) != count or getattr(values, "ndim", 1) != 1:
            raise InputError(f"{source} has {count:,} rows, but {name!r} is no column of that many single values.")
        if _holds_images(values):
            found = {str(row): cell for row, cell in enumerate(values) if isinstance(cell, ImageSource)}
            images[len(arrays)] = found
            values = [str(row) if str(row) in found else "" for row in range(count)]
        arrays.append(_arrow_column(values))
    return replace(Table.of(source, names, arrays, np.arange(count)), images=images)


def _holds_images(values: Any) -> bool:
    if not isinstance(values, list | tuple) and getattr(values, "dtype", None) != np.dtype(object):
        return False
    return isinstance(values, _Images) or any(isinstance(cell, Image.Image) for cell in values)


def _arrow_column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Return a column as Arrow cells: of its own type, or else as text."""
    import pandas as pd

    if isinstance(values, pa.Array | pa.ChunkedArray):
        return values
    if isinstance(values, Tensor | np.ma.MaskedArray):
        values = as_array(values)
    if not isinstance(values, np.ndarray | pd.Series | pd.Categorical):
        values = np.fromiter((cell.tolist() if isinstance(cell, Tensor) else cell for cell in values), object)
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    if isinstance(values.dtype, np.dtype) and not values.dtype.isnative:
        values = values.astype(values.dtype.newbyteorder("="))
    if isinstance(values.dtype, np.dtype) and values.dtype.kind == "c":
        raise InputError(f"The input holds values of type {values.dtype}. Give real numbers.")
    try:
        cells = pa.array(values, from_pandas=True)
        stored = cells.type.value_type if pa.types.is_dictionary(cells.type) else cells.type
        # Periods and intervals are extension types, whose stored numbers mean nothing by themselves.
        if not isinstance(stored, pa.BaseExtensionType):
            return cells
    except UnicodeEncodeError as error:
        raise InputError(f"The input holds {error.object[:40]!a}, which is no valid text. Correct it.") from error
    except (pa.ArrowException, OverflowError, TypeError):
        pass
    text = pa.array(pd.Series(values).astype("string"), from_pandas=True)
    return text.dictionary_encode() if isinstance(values.dtype, pd.CategoricalDtype) else text
