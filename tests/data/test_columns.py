"""Encoding columns, and applying the same encoding later."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy import nan
from numpy.testing import assert_equal

from nystrom.data import Schema, read_dataset
from nystrom.data.tables.choices import ColumnChoices
from tests.data.checks import everything, inputs, read_frame, read_inputs, refused, said

TRAIN = "size,city,member,label\n1,Bern,true,a\n2,Oslo,FALSE,b\n9,Oslo,True,a\n,,,b\n"


@pytest.fixture
def dataset(write):
    return read_dataset(write("train.csv", TRAIN))


def test_a_gap_is_nan_and_a_category_is_a_code(dataset):
    assert_equal(inputs(dataset), [[1, 1, 1], [2, 2, 0], [9, 2, 1], [nan, 0, nan]])


def test_prediction_matches_columns_by_name(write, dataset, notices):
    path = write("new.csv", "note,MEMBER,City ,size,label\nx,false,Rome,100,zebra\ny,true,Bern,n/a,\n")
    rows = read_inputs(path, dataset.schema)
    assert_equal(everything(rows).numpy(), [[100, nan, 0], [nan, 1, 1]])
    assert list(rows.ids) == ["0", "1"]
    assert said(notices, "1 cell in 'city'", "unseen")


def test_gaps_that_training_never_had_are_counted(write, notices):
    read_frame(pd.DataFrame({"a": [1.5, 2]})).schema.preprocess(pd.DataFrame({"a": [None, 1, None]}))
    assert said(notices, "2 empty cells in 'a'")


def test_a_column_that_has_gone_empty_is_named(write, dataset, notices):
    read_inputs(write("new.csv", "size,city,member\n" + "1,,true\n" * 20), dataset.schema)
    assert said(notices, "has nothing in 'city'")


def test_prediction_names_a_missing_column_and_a_stray_word(write, dataset):
    with refused("lacks 1 column.*'city'"):
        read_inputs(write("new.csv", "size,member\n1,true\n"), dataset.schema)
    with refused("row 2.*'size' has 'big'"):
        read_inputs(write("new.csv", "size,city,member\nbig,Bern,true\n"), dataset.schema)


def test_preprocess_gives_what_training_saw(write):
    path = write("t.csv", TRAIN + "4,NA,false,a\n5,,true,b\n")
    dataset = read_dataset(path)
    expected = everything(dataset.splits["train"].rows)
    table = pd.read_csv(path)
    for given in (table, table.iloc[:, ::-1], table.convert_dtypes(), expected, expected.numpy(), expected.tolist()):
        assert_equal(dataset.schema.preprocess(given).numpy(), expected.numpy())
    assert dataset.schema.preprocess(table[:0]).shape == (0, 3)


def test_preprocess_refuses_the_wrong_width_infinity_and_what_is_no_code(dataset):
    with refused("4 values a row.*has 3"):
        dataset.schema.preprocess(np.ones((2, 4)))
    with refused("inf in row 1"):
        dataset.schema.preprocess([[nan, 0, 1], [np.inf, 0, 1]])
    with refused("3011 for 'city', which is no code"):
        dataset.schema.preprocess([[1, 3011, 1]])
    with refused("rows of numbers"):
        dataset.schema.preprocess(["cat.png"])


def test_numbers_among_many_words_are_categories_with_a_notice(write, notices):
    dataset = read_dataset(write("t.csv", "doors,y\n" + "2,a\n4,b\n5more,a\n" * 4))
    assert inputs(dataset)[:3] == [[0], [1], [2]]
    assert said(notices, "row 4", "'5more'")


def test_columns_that_differ_only_in_case_stay_apart(write):
    assert inputs(read_dataset(write("t.csv", "x,X,Y,y\n1,2,3,a\n4,5,6,b\n"))) == [[1, 2, 3], [4, 5, 6]]


def test_a_table_can_feed_a_model_of_arrays(write):
    schema = read_dataset(write("a.npz", {"x": np.eye(2), "y": [0, 1]})).schema
    assert everything(read_inputs(write("t.csv", ",b,a,label\n0,3,4,1\n"), schema)).tolist() == [[3, 4]]


FORMAT_1 = {
    "version": 1,
    "kind": "table",
    "task": "classification",
    "classes": ["a", "b"],
    "shape": [4],
    "image": None,
    "n_targets": 1,
    "target": "label",
    "columns": [
        {"name": "size", "fill": 2.0, "categories": None},
        {"name": "city", "fill": "Oslo", "categories": ["Bern", "Oslo"]},
        {"name": "member", "fill": 1.0, "categories": None},
    ],
    "index_base": None,
    "groups": {},
}


NUMBER = {"kind": "number", "decimal": ".", "thousands": False, "smallest": 1.0, "whole": True, "has_gaps": True}
FORMAT_2 = {
    **FORMAT_1,
    "version": 2,
    "shape": [3],
    "columns": [
        {**NUMBER, "name": "size", "largest": 9.0},
        {"kind": "category", "name": "city", "categories": ["", "Bern", "Oslo"]},
        {**NUMBER, "name": "member", "largest": 1.0},
    ],
}


@pytest.mark.parametrize("stored", [FORMAT_1, FORMAT_2])
def test_the_stored_form_is_pinned(write, stored):
    schema = read_dataset(write("train.csv", TRAIN), choices=ColumnChoices(version=stored["version"])).schema
    assert json.loads(json.dumps(schema.to_dict())) == schema.to_dict() == schema.to_dict() | stored
    assert Schema.from_dict(schema.to_dict()) == schema
    assert Schema.from_dict(stored).columns == schema.columns


def test_format_1_imputes_and_spreads_categories(write, notices):
    schema = Schema.from_dict(FORMAT_1)
    assert inputs(read_dataset(write("t.csv", TRAIN), schema=schema))[2:] == [[9, 0, 1, 1], [2, 0, 1, 1]]
    assert said(notices, "3 empty cells", "'size'")
    with refused("NaN in row 0"):
        schema.preprocess([[nan, 0, 0, 1]])


def test_a_newer_or_damaged_stored_form_is_refused():
    with refused("Upgrade"):
        Schema.from_dict({**FORMAT_2, "version": 3})
    with refused("damaged"):
        Schema.from_dict({"version": 1})
