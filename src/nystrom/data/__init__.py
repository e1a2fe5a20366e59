"""From files as people save them, and from data in memory, to tensors. This layer knows no model.

``formats`` reads either into raw splits. ``tables`` and ``targets`` decide what their cells mean, which the ``Schema``
records. ``rows`` serves the result as tensors. ``reading`` takes those steps in turn and gives a ``Dataset``, of which
``selections`` chooses the rows that train, validate and test.
"""

from nystrom.data.dataset import Dataset, Split, group_classes
from nystrom.data.formats.frames import as_table
from nystrom.data.formats.output import write_csv
from nystrom.data.reading.assembly import read_dataset, read_unseen
from nystrom.data.reading.loaders import encode_batch_targets, read_loaders
from nystrom.data.reading.named import read_named
from nystrom.data.rows.base import JoinedRows, Rows
from nystrom.data.schema import Schema

__all__ = [
    "Dataset",
    "JoinedRows",
    "Rows",
    "Schema",
    "Split",
    "as_table",
    "encode_batch_targets",
    "group_classes",
    "read_dataset",
    "read_loaders",
    "read_named",
    "read_unseen",
    "write_csv",
]
