"""Encoding columns, and applying the same encoding later."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

from nystrom.data import Schema, read_dataset, read_inputs
from tests.data.checks import everything, inputs, refused, said

TRAIN = "size,city,member,label\n1,Bern,true,a\n2,Oslo,FALSE,b\n9,Oslo,True,a\n,,,b\n"


@pytest.fixture
def dataset(write):
    return read_dataset(write("train.csv", TRAIN))


def test_empty_cells_are_imputed_and_counted(notices, dataset):
    assert inputs(dataset) == [[1, 1, 0, 1], [2, 0, 1, 0], [9, 0, 1, 1], [2, 0, 1, 1]]
    assert said(notices, "3 empty cells", "'size'")


def test_prediction_matches_columns_by_name_and_uses_training_statistics(write, dataset, notices):
    path = write("new.csv", "note,MEMBER,City ,size,label\nx,false,Rome,100,zebra\ny,true,Bern,n/a,\n")
    rows = read_inputs(path, dataset.schema)
    assert everything(rows).tolist() == [[100, 0, 0, 0], [2, 1, 0, 1]]
    assert list(rows.ids) == ["0", "1"]
    assert said(notices, "1 cell in 'city'", "unseen")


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
        assert torch.equal(dataset.schema.preprocess(given), expected)
    assert dataset.schema.preprocess(table[:0]).shape == (0, 5)


def test_preprocess_refuses_the_wrong_width_and_nan(dataset):
    with refused("3 values a row.*has 4"):
        dataset.schema.preprocess(np.ones((2, 3)))
    with refused("NaN in row 1"):
        dataset.schema.preprocess([[1, 0, 0, 1], [np.nan, 0, 0, 1]])
    with refused("rows of numbers"):
        dataset.schema.preprocess(["cat.png"])


def test_ids_are_left_out_and_categories_capped(write, notices):
    rows = "".join(f"{row},user{row},c{row % 150},,{row % 2}\n" for row in range(600))
    schema = read_dataset(write("t.csv", f"id,name,code,blank,y\n{rows}")).schema
    assert schema.shape == (100,)
    assert all(said(notices, name, "left out") for name in ("'id'", "'name'", "'blank'"))
    assert said(notices, "150 categories")


def test_numbers_among_many_words_are_categories_with_a_notice(write, notices):
    dataset = read_dataset(write("t.csv", "doors,y\n" + "2,a\n4,b\n5more,a\n" * 4))
    assert inputs(dataset)[:3] == [[1, 0, 0], [0, 1, 0], [0, 0, 1]]
    assert said(notices, "row 4", "'5more'")


def test_columns_that_differ_only_in_case_stay_apart(write):
    assert inputs(read_dataset(write("t.csv", "x,X,Y,y\n1,2,3,a\n4,5,6,b\n"))) == [[1, 2, 3], [4, 5, 6]]


def test_a_table_can_feed_a_model_of_arrays(write):
    schema = read_dataset(write("a.npz", {"x": np.eye(2), "y": [0, 1]})).schema
    assert everything(read_inputs(write("t.csv", ",b,a,label\n0,3,4,1\n"), schema)).tolist() == [[3, 4]]


STORED = {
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


def test_the_stored_form_is_pinned(dataset):
    assert json.loads(json.dumps(dataset.schema.to_dict())) == dataset.schema.to_dict() == STORED
    assert Schema.from_dict(STORED) == dataset.schema


def test_a_newer_or_damaged_stored_form_is_refused():
    with refused("Upgrade"):
        Schema.from_dict({**STORED, "version": 2})
    with refused("damaged"):
        Schema.from_dict({"version": 1})
