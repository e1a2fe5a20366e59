"""What the tests of this layer look at."""

from contextlib import contextmanager

import numpy as np
import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.data import as_table, read_dataset, read_unseen
from nystrom.data.tables.choices import ColumnChoices


def everything(rows):
    return rows[torch.arange(len(rows))]


def read_inputs(path, schema):
    return read_unseen(path, schema)[0]


def inputs(dataset, split="train"):
    return everything(dataset.splits[split].rows).tolist()


def labels(dataset, split="train"):
    return [dataset.schema.classes[index] for index in dataset.splits[split].targets]


def said(notices, *phrases):
    return any(all(phrase in notice for phrase in phrases) for notice in notices)


@contextmanager
def refused(pattern):
    with pytest.raises(InputError, match=pattern) as caught:
        yield
    assert "\n" not in str(caught.value)


def read_frame(inputs, targets=None, **choices):
    """Learn the columns of a frame or an array as the table estimators do."""
    table = as_table(inputs)
    options = {"choices": ColumnChoices(**choices, blocks=False, required=False), "target": "(target)"}
    if targets is None:
        return read_dataset((table, np.zeros(len(table))), task="regression", **options)
    task = "regression" if targets.is_floating_point() else "classification"
    return read_dataset((table, targets), task=task, **options)
