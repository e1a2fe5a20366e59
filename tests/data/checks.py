"""What the tests of this layer look at."""

from contextlib import contextmanager

import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.data import read_unseen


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
