"""Whatever holds rows in memory gives the same tensor."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_equal

from nystrom.data import Schema, as_table
from tests.data.checks import read_frame

X = np.array([[1, 20, 3], [4, np.nan, 6], [7, 80, 9]], np.float32)
FRAME = pd.DataFrame(X, columns=list("abc"))


class Stream:
    """A frame that offers only Arrow's C stream, as one of polars or DuckDB does."""

    def __arrow_c_stream__(self, requested_schema=None):
        return pa.table(FRAME[["c", "a", "b"]]).__arrow_c_stream__(requested_schema)


VIEWS = {
    "Arrow": pa.table(FRAME[["c", "a", "b"]]),
    "record batch": pa.RecordBatch.from_pandas(FRAME[["c", "a", "b"]]),
    "stream": Stream(),
    "negative strides": X[::-1, ::-1].copy()[::-1, ::-1],
    "read-only": np.broadcast_to(X, X.shape),
    "strided": np.repeat(X, 2, 1)[:, ::2],
    "column-major": np.asfortranarray(X),
    "big-endian": X.astype(">f8"),
    "masked": np.ma.masked_equal(np.nan_to_num(X).astype(int), 0),
    "objects": np.where(np.isnan(X), None, X),
    "text": X.astype(str),
    "records": FRAME[["c", "a", "b"]].to_records(index=False),
    "reversed frame": FRAME[::-1].copy()[::-1],
    "big-endian frame": FRAME.astype(">f8"),
    "nullable frame": FRAME.convert_dtypes(),
    "Arrow frame": FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "sparse frame": FRAME.astype(pd.SparseDtype(float)),
    "half frame": FRAME.astype(np.float16),
    "object frame": FRAME.astype(object),
}


@pytest.mark.parametrize("name", VIEWS)
def test_a_view_gives_the_tensor(name):
    assert_equal(read_frame(FRAME).schema.preprocess(VIEWS[name]).numpy(), X)
    assert_equal(read_frame(VIEWS[name]).schema.preprocess(as_table(VIEWS[name])).sort().values.numpy(), np.sort(X))


def test_an_array_of_objects_holds_cells():
    rows = np.array([[1.5, "b"], [None, "a"], ["2", "B"]], dtype=object)
    assert_equal(read_frame(rows).schema.preprocess(rows).numpy(), [[1.5, 1], [np.nan, 0], [2, 1]])
    assert Schema("features", "regression", [], (1,)).preprocess(rows[:1, :1]).tolist() == [[1.5]]
