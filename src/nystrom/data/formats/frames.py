"""Tables and arrays that are in memory: pandas, Arrow and polars frames, NumPy arrays of any dtype, and tensors."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.messages import reason
from nystrom.data.tables.table import Table


def is_frame(inputs: Any) -> bool:
    """Whether the inputs have named columns."""
    return isinstance(inputs, Table) or _is_pandas(inputs) or _is_arrow(inputs)


def as_table(inputs: Any, names: Sequence[str] | None = None) -> Table:
    """Return a frame or a 2-D array as a table. An array's columns get ``names``, or else "0", "1" and so on."""
    if isinstance(inputs, Table):
        return inputs
    if _is_pandas(inputs):
        columns = [_arrow_column(series) for _, series in inputs.items()]
        return Table.of("The DataFrame", map(str, inputs.columns), columns, np.arange(len(inputs)))
    if _is_arrow(inputs):
        try:
            found = pa.table(inputs)
        except (pa.ArrowException, TypeError) as error:
            raise InputError(f"Cannot read the input as a table: {reason(error)}. Give named columns.") from error
        return Table.of("The table", found.column_names, found.columns, np.arange(found.num_rows))
    array = as_array(inputs)
    if array.dtype.names and array.ndim == 1:
        columns = [_arrow_column(array[name]) for name in array.dtype.names]
        return Table.of("The input", array.dtype.names, columns, np.arange(len(array)))
    if array.ndim != 2:
        raise InputError(f"The input has shape {array.shape}. Give one row a sample, as (rows, columns).")
    if names is not None and len(names) != array.shape[1]:
        raise InputError(
            f"The input has {array.shape[1]} values a row, but the model reads {len(names)} columns. "
            "Give a DataFrame with the training columns."
        )
    names = names or list(map(str, range(array.shape[1])))
    return Table.of("The input", names, map(_arrow_column, array.T), np.arange(len(array)))


def as_array(inputs: Any) -> np.ndarray:
    """Return a plain array, in which a masked value is NaN or None."""
    if isinstance(inputs, Tensor):
        # NumPy has no bfloat16.
        return (inputs.float() if inputs.dtype == torch.bfloat16 else inputs).numpy(force=True)
    if isinstance(inputs, np.ma.MaskedArray) and not inputs.dtype.names:
        return np.where(np.ma.getmaskarray(inputs), np.nan if inputs.dtype.kind in "biuf" else None, inputs.data)  # type: ignore[arg-type]
    try:
        return np.asarray(inputs.toarray() if hasattr(inputs, "toarray") else inputs)
    except ValueError as error:
        raise InputError("The input's rows differ in shape. Give an array, a DataFrame or Pillow images.") from error


def _is_pandas(inputs: Any) -> bool:
    # pandas is slow to import, and a DataFrame can exist only if it has been imported already.
    return "pandas" in sys.modules and isinstance(inputs, sys.modules["pandas"].DataFrame)


def _is_arrow(inputs: Any) -> bool:
    return hasattr(inputs, "__arrow_c_stream__") and getattr(inputs, "ndim", 2) == 2


def _arrow_column(values: Any) -> pa.Array | pa.ChunkedArray:
    """Return a Series or a 1-D array as Arrow cells: of its own type, or else as text."""
    import pandas as pd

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
