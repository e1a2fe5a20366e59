"""Columns whose type or order could mislead the readers."""

from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from nystrom.backbones.columns.profile import profile_of
from nystrom.data import read_dataset
from nystrom.training import DataModule
from tests.data.checks import read_frame, refused


def test_a_stored_decimal_is_the_number_that_it_is(tmp_path):
    (tmp_path / "t.csv").write_text("x;label\n3,5;a\n892,25;b\n40,5;a\n")
    later = pa.table({"x": [Decimal("4.500"), Decimal("12.250")]})
    assert read_dataset(tmp_path / "t.csv").schema.preprocess(later).tolist() == [[4.5], [12.25]]


def test_categories_as_polars_stores_them():
    cells = pa.DictionaryArray.from_arrays(pa.array([0, 1, 0], pa.uint32()), pa.array(["a", "b"], pa.string_view()))
    assert read_frame(pa.table({"x": cells})).schema.columns[0].categories == ["a", "b"]


def test_dates_after_many_unknown_ones():
    cells = ["unknown"] * 100 + list(map(str, np.datetime64("2020-01-01") + np.arange(900)))
    assert read_frame(pd.DataFrame({"x": cells})).schema.columns[0].kind == "date"


def test_targets_that_float32_would_flatten_are_refused():
    with refused("the target varies too little"):
        read_frame(np.arange(9.0)[:, None] / 7, 1.7e9 + torch.arange(9).double())


def test_a_second_mode_is_no_outlier():
    values = np.random.default_rng(0).normal(size=990) + 500 * (np.arange(990) >= 900)
    assert profile_of(values).high_fence > values.max()


@pytest.mark.parametrize("settings", [{}, {"time": "order_no", "drop": "order_no"}])
def test_copies_stay_together_beside_a_running_number(tmp_path, settings):
    x = np.random.default_rng(0).normal(size=400).repeat(2)
    pd.DataFrame({"order_no": np.arange(800) + 1, "x": x, "z": x**2, "label": x > 0}).to_csv(
        tmp_path / "t.csv", index=False
    )
    selections = DataModule(str(tmp_path / "t.csv"), val_fraction=0.101, **settings).read().selections
    assert len(selections["val"].index) and not np.isin(x[selections["val"].index], x[selections["train"].index]).any()


def test_a_very_wide_sparse_file_is_only_standardised(tmp_path):
    (tmp_path / "t.libsvm").write_text("1 1:1 200000:1\n-1 2:1\n")
    assert not read_dataset(tmp_path / "t.libsvm").schema.has_column_stage
