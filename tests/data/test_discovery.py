"""Which splits a path has."""

import numpy as np
import pytest
import torch
from PIL import Image

from nystrom.data import read_dataset
from tests.data.checks import everything, inputs, labels, read_inputs, refused, said

TABLE = "x,label\n1,a\n2,b\n3,\n"
DOT = Image.new("L", (2, 2))


def test_splits_may_differ_in_format_and_spelling(write, tmp_path, notices):
    write("Train.csv", TABLE)
    write("validation/part.tsv", "label\tx\nb\t4\n")
    write("test.npz", {"x": [[5], [6]], "y": ["a", ""]})
    write("unlabelled.txt", "x\n7\n8\n")
    write("README.md", "Notes")
    dataset = read_dataset(tmp_path)
    assert {name: inputs(dataset, name) for name in dataset.splits} == {
        "train": [[1], [2]],
        "val": [[4]],
        "test": [[5]],
        "unlabeled": [[7], [8], [3]],
    }
    assert said(notices, "1 row without a label, left out of test")
    assert everything(read_inputs(tmp_path, dataset.schema)).tolist() == [[5], [6]]

    mixed = dataset.splits["unlabeled"].rows.subset(torch.tensor([2, 0]))
    assert (list(mixed.ids), everything(mixed).tolist()) == (["train:2", "0"], [[3], [7]])
    assert mixed[torch.arange(0)].shape == (0, 1)
    assert mixed.fingerprint() != dataset.splits["unlabeled"].rows.fingerprint()


def test_a_class_may_be_called_train(write, tmp_path):
    for name in ("bus/a.png", "train/a.png", "unlabeled/a.png"):
        write(name, DOT)
    dataset = read_dataset(tmp_path)
    assert labels(dataset) == ["bus", "train"]
    assert list(dataset.splits["unlabeled"].rows.ids) == ["unlabeled/a.png"]


def test_empty_splits_are_passed_over(write, tmp_path):
    write("train.csv", TABLE)
    write("val.csv", "x,label\n")
    (tmp_path / "test").mkdir()
    dataset = read_dataset(tmp_path)
    assert list(dataset.splits) == ["train", "unlabeled"]
    with refused("test has no rows"):
        read_inputs(tmp_path, dataset.schema)


def test_a_schema_reads_a_folder_without_a_train_split(write, tmp_path):
    schema = read_dataset(write("t.csv", TABLE)).schema
    write("later/test.csv", "x,label\n9,b\n")
    assert labels(read_dataset(tmp_path / "later", schema=schema), "test") == ["b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [("a.png", DOT), ("unlabeled/a.png", DOT), ("t.csv", "a,b\n1,2\n"), ("a.npz", {"x_unlabeled": np.ones((1, 2))})],
)
def test_data_without_labels_is_read_only_on_request(write, tmp_path, name, content):
    write(name, content)
    dataset = read_dataset(tmp_path, labels_optional=True)
    assert (list(dataset.splits), dataset.schema.classes) == (["unlabeled"], [])
    with refused("no labels|no train split|no column"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images or data files"),
        (["a.csv", "b.csv"], "several data files"),
        (["train.csv", "train.tsv"], "could be the train split"),
    ],
)
def test_an_unclear_folder_is_refused(write, tmp_path, names, message):
    for name in names:
        write(name, TABLE)
    with refused(message):
        read_dataset(tmp_path)


def test_a_missing_path_is_refused(tmp_path):
    with refused("does not exist.*--data.path"):
        read_dataset(tmp_path / "absent.csv")
