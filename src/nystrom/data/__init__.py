"""Readers and splits: from files as people save them to tensors. This layer knows no model."""

from nystrom.data.dataset import Dataset, Split, group_classes
from nystrom.data.named import read_named
from nystrom.data.output import write_csv
from nystrom.data.reading import read_dataset, read_inputs
from nystrom.data.rows import Rows
from nystrom.data.sampling import draw_shots, hold_out
from nystrom.data.schema import Schema

__all__ = [
    "Dataset",
    "Rows",
    "Schema",
    "Split",
    "draw_shots",
    "group_classes",
    "hold_out",
    "read_dataset",
    "read_inputs",
    "read_named",
    "write_csv",
]
