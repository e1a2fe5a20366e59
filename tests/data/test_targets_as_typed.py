from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from nystrom.data import read_dataset
from tests.data.checks import labels, refused


def frame(targets):
    return pd.DataFrame({"a": np.random.default_rng(0).normal(size=len(targets)), "y": targets})


@pytest.mark.parametrize(
    ("spelling", "first"),
    [
        ("${}0,206", 100_206),
        ("{},5 %", 10.5),
        ("-£{}.50", -10.5),
        ("(${})", -10),
        ("{}.5°C", 10.5),
        *((spelling, 10) for spelling in ("{}%", "{} €", "USD {}", "R$ {}", "${}k", "{} kg")),
    ],
)
def test_amounts_are_numbers_unless_they_are_called_classes(write, spelling, first):
    path = write("t.csv", frame([spelling.format(number) for number in range(10, 60)] * 5).to_csv(index=False))
    dataset = read_dataset(path)
    assert (dataset.schema.task, dataset.splits["train"].targets[0].item()) == ("regression", first)
    assert len(read_dataset(path, task="classification").schema.classes) == 50


@pytest.mark.parametrize("spellings", [["1:{}:00"], ["{} kg", "{} lb"], ["${}", "€{}"]])
def test_times_and_mixed_units_are_never_taken_for_classes(write, spellings):
    cells = [spelling.format(number) for number in range(10, 60) for spelling in spellings]
    with refused("row 2 has the label .*plain numbers"):
        read_dataset(write("t.csv", frame(cells * 5).to_csv(index=False)))


def test_dates_and_ids_are_not_taken_for_classes(write):
    with refused("measurements or times"):
        read_dataset(write("t.csv", frame(list(pd.date_range("2024-01-01", periods=50)) * 5).to_csv(index=False)))
    with refused("45 different labels in 50 rows"):
        read_dataset(write("t.csv", frame([f"user{row % 45}" for row in range(50)]).to_csv(index=False)))


@pytest.mark.parametrize(
    ("targets", "count"),
    [
        (["0%", "5%", "10%"] * 5, 3),
        (["<=50K", ">50K"], 2),
        ([f"class{number}" for number in range(50)] * 2, 50),
        ([f"{row}{seat}" for row in range(1, 9) for seat in "ABCDEF"] * 2, 48),
        ([f"bird{number}" for number in range(30)] + [None] * 60, 30),
    ],
)
def test_real_classes_are_still_classes(write, targets, count):
    assert len(read_dataset(write("t.csv", frame(targets).to_csv(index=False))).schema.classes) == count


@pytest.mark.parametrize("values", [[100 + row * row for row in range(40)], [row + 0.25 for row in range(40)]])
def test_declared_categories_are_classes(write, values):
    assert read_dataset(write("t.parquet", frame(values).to_parquet())).schema.task == "regression"
    assert labels(read_dataset(write("t.parquet", frame(pd.Categorical(values)).to_parquet()))) == values


def test_float32_labels_come_back_as_typed(write):
    table = frame(np.array([0.1, 0.7, 2] * 5, dtype=np.float32))
    arrays = {"x": table[["a"]].to_numpy(), "y": table.y.to_numpy()}
    for path in (write("t.parquet", table.to_parquet()), write("t.npz", arrays)):
        dataset = read_dataset(path)
        assert list(map(str, dataset.schema.classes)) == ["0.1", "0.7", "2"]
        widened = replace(dataset.schema, classes=table.y[:3].tolist())
        assert read_dataset(path, schema=widened).splits["train"].targets.tolist() == [0, 1, 2] * 5
