"""SplitReaders and splits: from files as people save them to tensors. This layer knows no model."""

from nystrom.data.dataset import Dataset, Split, group_classes
from nystrom.data.frames import as_table
from nystrom.data.images import load_images
from nystrom.data.named import read_named
from nystrom.data.output import write_csv
from nystrom.data.reading import read_dataset, read_frame, read_inputs
from nystrom.data.rows import JoinedRows, Rows
from nystrom.data.schema import Schema
from nystrom.data.splits import draw_shots, hold_out

__all__ = [
    "Dataset",
    "JoinedRows",
    "Rows",
    "Schema",
    "Split",
    "as_table",
    "draw_shots",
    "group_classes",
    "hold_out",
    "load_images",
    "read_dataset",
    "read_frame",
    "read_inputs",
    "read_named",
    "write_csv",
]
