"""What each column is taken for."""

import numpy as np
import pandas as pd
import pytest
import torch

from nystrom.data import read_dataset
from nystrom.data.tables.choices import ColumnChoices
from tests.data.checks import inputs, read_frame, refused, said

ROWS = 300


def draws():
    return np.random.default_rng(0)


def kind_of(cells, name="c", **options):
    frame = pd.DataFrame({name: cells, "x": draws().normal(size=len(cells))})
    kinds = {column.name: column.kind for column in read_frame(frame, **options).schema.columns}
    return kinds.get(name)


def codes(training, later):
    return read_frame(pd.DataFrame({"c": training})).schema.preprocess(pd.DataFrame({"c": later}))[:, 0].tolist()


@pytest.mark.parametrize(
    ("name", "cells", "kind"),
    [
        ("id", np.arange(ROWS), None),
        ("c", [f"user{row % 290}" for row in range(ROWS)], None),
        ("customer_id", np.r_[7, np.arange(1, ROWS) * 7], "ignored"),
        ("c", np.r_[1001, 1000 + np.arange(1, ROWS)], "ignored"),
        ("c", draws().permutation(2 * ROWS)[:ROWS], "ignored"),
        ("c", 10 * np.arange(ROWS), "ignored"),
        ("c", [f"{row:05}" for row in range(ROWS)], "ignored"),
        ("c", draws().integers(10**11, 10**12, ROWS), "ignored"),
        ("invoice no", draws().permutation(10**6)[:ROWS], "ignored"),
        ("c", np.full(ROWS, 2.5), "ignored"),
        ("c", draws().permutation(10**5)[:ROWS], "number"),
        ("c", np.sort(draws().permutation(10**5)[:ROWS]), "number"),
        ("c", draws().integers(0, 3000, ROWS), "number"),
        ("year", 1700 + np.arange(ROWS), "number"),
        ("c", np.resize([1, None], ROWS), "number"),
        ("c", np.resize(["yes", ""], ROWS), "category"),
        ("c", np.resize(["01234", "90210"], ROWS), "category"),
        ("c", pd.Categorical(np.arange(ROWS) % 7), "category"),
        ("c", pd.cut(np.arange(ROWS), 3), "category"),
    ],
)
def test_the_guess(name, cells, kind):
    assert kind_of(cells, name) == kind


def test_a_running_number_serves_when_there_is_nothing_else():
    assert read_frame(np.arange(ROWS)[:, None]).schema.columns[0].kind == "number"


def test_categories_match_across_case_spacing_and_retyping():
    assert codes(["New York", "Paris", "PARIS", "paris "], ["new  york", "NewYork", "pARIS"]) == [0, 0, 1]
    assert codes(["01234", "90210"], [90210, 1234]) == codes(["01234", "90210"], [90210.0, 1234.0]) == [1, 0]
    assert codes(["yes", None], ["YES", "", "N/A", "-"]) == [1, 0, 0, 0]
    assert codes(["Brick", "None"], [None]) == [1]


def test_thousands_of_categories_take_one_number(notices, monkeypatch):
    frame = pd.DataFrame({"c": [f"shop {row % 3000}" for row in range(6000)]})
    schema = read_frame(frame).schema
    assert (schema.shape, len(schema.preprocess(frame).unique())) == ((1,), 3000)
    monkeypatch.setattr("nystrom.data.tables.categories.MAX_CATEGORIES", 2000)
    assert len(read_frame(frame).schema.columns[0].categories) == 2000
    assert said(notices, "3,000 categories", "2,000 commonest")


def test_the_user_overrules_the_guess():
    assert kind_of(np.arange(ROWS) % 9, kinds={"C": "category"}) == "category"
    assert kind_of(np.arange(ROWS), "id", kinds={"id": "number"}) == "number"
    assert kind_of(["01", "02"], kinds={"c": "number"}) == "number"
    assert kind_of([1, 2], drop="c") is kind_of([[1], [2]], drop=["c"]) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"drop": "sizes"}, "--data.drop names 'sizes'.*Did you mean 'size'"),
        ({"drop": ["label"]}, "names the target"),
        ({"kinds": {"city": "categroy"}}, "Did you mean 'category'"),
        ({"kinds": {"city": "number"}}, "'Bern', not a number"),
        ({"kinds": {"city": "date"}}, "'Bern', not a date"),
        ({"drop": "size,city"}, "no input columns"),
    ],
)
def test_a_wrong_choice_is_refused(write, options, message):
    with refused(message):
        read_dataset(write("t.csv", "size,city,label\n1,Bern,a\n2,Oslo,b\n"), choices=ColumnChoices(**options))


def test_choices_need_named_columns(write):
    with refused("--data.drop names columns"):
        read_dataset(write("a.txt", "0 1:2\n1 1:3\n"), choices=ColumnChoices(drop="a"))


def test_the_outcome_is_told_in_a_few_lines(notices):
    frame = pd.DataFrame(draws().normal(size=(20, 200))).assign(id=range(20), blank=None, city=["a", "b"] * 10)
    read_frame(frame)
    assert len(notices) == 4
    assert said(notices, "Numbers (200): '0', '1'", "and 188 more")
    assert said(notices, "Categories (1): 'city'")
    assert said(notices, "left out as ids", "'id'")


@pytest.mark.parametrize("x", [[[1.0]], [[np.nan], [np.nan]], [["a"], ["a"]]])
def test_a_frame_with_nothing_to_learn_from_is_a_data_set(x):
    dataset = read_frame(np.array(x), torch.ones(len(x)))
    assert (dataset.schema.task, dataset.schema.fields[0].role) == ("regression", "ignored")
    assert len(inputs(dataset)) == len(dataset.splits["train"].targets) == len(x)
