"""Labels, tasks and groups."""

import numpy as np
import pandas as pd
import pytest
import torch

from nystrom.data import Schema, group_classes, read_dataset
from tests.data.checks import inputs, labels, refused, said

RANDOM = np.random.default_rng(0)


def table(values, name="label"):
    return f"x,{name}\n" + "".join(f"{row},{value}\n" for row, value in enumerate(values))


@pytest.mark.parametrize(
    ("typed", "classes"),
    [
        (["007", "NA", "-1", "7"], ["-1", "007", "7", "NA"]),
        (["+1", "-1"], ["-1", "+1"]),
        (["10", "9", "2"], ["2", "9", "10"]),
        (["True", "False"], ["False", "True"]),
        (["=1+1", "None"], ["=1+1", "None"]),
    ],
)
def test_labels_come_back_as_typed(write, typed, classes):
    dataset = read_dataset(write("t.csv", table(typed)))
    assert dataset.schema.classes == classes
    assert labels(dataset) == typed


def test_spellings_of_one_label_are_one_class(write):
    dataset = read_dataset(write("t.csv", table(["1", "1.0", "+1", "1", "é", "e\u0301", " é "])))
    assert labels(dataset) == ["1"] * 4 + ["é"] * 3


def test_likely_slips_are_pointed_out(write, notices):
    read_dataset(write("t.csv", table(["cat", "Cat", "ｃａｔ", "dog"])))
    read_dataset(write("t.csv", table([0, 1] * 20 + ["one"])))
    assert said(notices, "'Cat', 'cat', 'ｃａｔ'")
    assert said(notices, "row 42", "'one'")


def test_an_empty_label_means_unlabelled(write):
    dataset = read_dataset(write("t.csv", table(["a", "", "b", " "])))
    assert inputs(dataset) == [[0], [2]]
    assert list(dataset.splits["unlabeled"].rows.ids) == ["1", "3"]
    assert dataset.splits["unlabeled"].targets is None


def test_integer_columns_with_gaps_give_integers(write):
    content = pd.DataFrame({"x": [1, 2, 3], "y": [4, None, -1]}).to_parquet()
    assert [(label, type(label)) for label in read_dataset(write("t.parquet", content)).schema.classes] == [
        (-1, int),
        (4, int),
    ]


TASKS = {
    "signs": ([-1, 1] * 5, "classification"),
    "one shot": (np.arange(10), "classification"),
    "whole floats": (np.arange(60.0) % 3, "classification"),
    "a hundred classes": (np.arange(500) % 100, "classification"),
    "a thousand classes": (RANDOM.integers(1000, size=3000), "classification"),
    "a long tail": (np.repeat(np.arange(100), np.geomspace(100, 1, 100).astype(int)), "classification"),
    "reals": (RANDOM.normal(size=50), "regression"),
    "prices": (RANDOM.integers(50_000, 900_000, size=300), "regression"),
    "a few prices": ([100, 250, 900, 4000], "regression"),
    "ages": (RANDOM.integers(18, 90, size=2000), "regression"),
    "counts": (RANDOM.poisson(12, size=5000).clip(1) - 1, "regression"),
}


@pytest.mark.parametrize("name", TASKS)
def test_the_task_is_inferred_and_announced(write, notices, name):
    values, task = TASKS[name]
    assert read_dataset(write("a.npz", {"x": np.ones((len(values), 1)), "y": values})).schema.task == task
    assert read_dataset(write("t.csv", table(values))).schema.task == task
    assert said(notices, f"Task: {task}")


def test_a_given_task_wins(write):
    dataset = read_dataset(write("t.csv", table([1, 2, "NA", 1])), task="regression")
    assert dataset.schema.classes == []
    assert torch.equal(dataset.splits["train"].targets, torch.tensor([[1.0], [2], [1]]))
    assert inputs(dataset, "unlabeled") == [[2]]
    with refused("Did you mean 'regression'"):
        read_dataset(write("t.csv", table([1, 2])), task="regresion")


def test_regression_targets_may_have_decimal_commas(write):
    dataset = read_dataset(write("t.csv", "x;Price\n1;0,5\n2;1.200,25\n3;7\n"), target="price")
    assert dataset.splits["train"].targets.tolist() == [[0.5], [1200.25], [7]]


def test_a_stray_word_among_regression_targets_is_reported(write):
    with refused("row 32 has the label 'high'"):
        read_dataset(write("t.csv", table([*np.linspace(0, 1, 30), "high"])))


def test_a_schema_brings_its_target_and_classes(write):
    schema = read_dataset(write("t.csv", table("abc", "kind")), target="kind").schema
    assert read_dataset(write("new.csv", table("cb", "Kind")), schema=schema).splits["train"].targets.tolist() == [2, 1]
    with refused("row 3 has the label 'z'"):
        read_dataset(write("new.csv", table("az", "kind")), schema=schema)
    with refused("no column 'kind'"):
        read_dataset(write("new.csv", table("ab", "other")), schema=schema)
    with refused("trained for classification"):
        read_dataset(write("new.csv", table("ab", "kind")), schema=schema, task="regression")


def test_groups_merge_classes_now_and_in_later_reads(write):
    groups = {"low": ["0", 1], "high": ["2", "3"]}
    path = write("a.npz", {"x": np.eye(4), "y": [3, 0, 1, 2]})
    grouped = group_classes(read_dataset(path), groups)
    later = read_dataset(path, schema=Schema.from_dict(grouped.schema.to_dict()))
    assert grouped.schema.classes == ["high", "low"]
    assert labels(grouped) == labels(later) == labels(group_classes(later, groups)) == ["high", "low", "low", "high"]


@pytest.mark.parametrize(
    ("groups", "message"),
    [({"x": "a", "y": "b"}, "No group has.*'c'"), ({"x": "ab", "y": "bc"}, "two groups"), ({"x": "abc"}, "fewer than")],
)
def test_groups_must_divide_the_classes(write, groups, message):
    with refused(message):
        group_classes(read_dataset(write("t.csv", table("abc"))), groups)
