import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from nystrom.data import Schema
from nystrom.data.split_checks import note_imbalance
from nystrom.splitting.stratified import hold_out
from nystrom.training import DataModule
from tests.data.checks import refused, said


def table(rows=400, seed=0, **columns):
    random = np.random.default_rng(seed)
    frame = pd.DataFrame(random.normal(size=(rows, 3)).round(8), columns=list("abc"))
    return frame.assign(**{"label": np.array(["no", "yes"])[np.arange(rows) % 2], **columns})


@pytest.fixture
def read(write):
    def read(frame, schema=None, **settings):
        return DataModule(str(write("table.csv", frame.to_csv(index=False))), seed=0, **settings).read(schema)

    return read


def places(data, name):
    return [int(place) for place in data.rows(name).ids]


def values(frame, data, name, column):
    return set(frame[column].iloc[places(data, name)])


def test_weights_reach_the_examples_and_are_no_input(read):
    frame = table(w=np.arange(400) % 3 + 1)
    data = read(frame, weight="W")
    assert [column.name for column in data.dataset.schema.columns] == ["a", "b", "c"]
    for name in ("train", "val"):
        assert data.examples(name).weights.tolist() == frame.w[places(data, name)].tolist()
    train = data.examples("train")
    assert torch.equal(train.weighted([1, 5]).weights, train.weights * (1 + 4 * train.targets))
    assert read(table(), data.dataset.schema, weight="W").examples("train").weights is None


def test_rows_of_weight_zero_are_as_if_absent(read):
    clean = table(w=1.0)
    junk = table(30, seed=1, w=0.0, label="other", a=1e9)
    expected, found = (read(frame, weight="w") for frame in (clean, pd.concat([junk, clean])))
    assert found.dataset.schema == expected.dataset.schema
    for name in ("train", "val"):
        assert found.rows(name).fingerprint() == expected.rows(name).fingerprint()


@pytest.mark.parametrize("unit", [1e-60, 1e6, 1e300])
def test_the_unit_of_weights_does_not_matter(read, unit):
    weights = read(table(100, w=np.tile([1.0, 3.0], 50) * unit), weight="w").examples("train").weights
    assert weights[:2].tolist() == pytest.approx([0.5, 1.5])


@pytest.mark.parametrize("weight", [-1, None, "heavy", "inf"])
def test_a_bad_weight_is_refused_unless_its_row_has_no_label(read, weight):
    frame = table(20, w=[1] * 5 + [weight] + [1] * 14)
    with refused("row 7: column 'w'.*--data.weight"):
        read(frame, weight="w")
    frame.loc[5, "label"] = None
    assert len(read(frame, weight="w").examples("train").weights) == 19


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"weight": "zero"}, "0 in every row"),
        ({"weight": "empty"}, "is empty"),
        ({"weight": "absent"}, "--data.weight is 'absent'.*has only 'a'"),
        ({"split_by": "label"}, "is the target"),
        ({"split_by": "zero"}, "no group can be held out"),
        ({"time": "zero"}, "every row is at the same time"),
        ({"time": "word"}, "row 2.*numbers or dates"),
    ],
)
def test_a_column_that_cannot_serve_is_refused(read, settings, message):
    with refused(message):
        read(table(20, zero=0, empty=None, word="soon"), **settings)


@pytest.mark.parametrize("rows", [60, 4000])
def test_customers_stay_together_and_classes_keep_their_shares(read, rows):
    customers = np.random.default_rng(0).permutation(rows) // 4
    frame = table(rows, customer=customers, label=np.where(customers % 3, "stay", "leave"))
    data = read(frame, split_by="customer")
    assert data.dataset.schema.shape == (3,)
    assert not values(frame, data, "train", "customer") & values(frame, data, "val", "customer")
    held = frame.iloc[places(data, "val")]
    assert len(held) == (12 if rows == 60 else 400)
    assert (held.label == "leave").mean() == pytest.approx(1 / 3, abs=0.01)
    assert data.examples("train").groups.tolist() == pd.factorize(customers[places(data, "train")])[0].tolist()

    folds = read(frame, split_by="customer", val_fraction=0).folds(5)
    assert sorted(place for fold in folds for place in places(fold, "test")) == list(range(rows))
    for fold in folds:
        assert not values(frame, fold, "train", "customer") & values(frame, fold, "test", "customer")
        assert (frame.label[places(fold, "test")] == "leave").mean() == pytest.approx(1 / 3, abs=0.01)


def test_a_dominant_customer_and_the_only_one_of_a_class_stay_in_training(write):
    customers = ["big"] * 50 + ["rare"] * 2 + [f"c{number // 2}" for number in range(48)]
    frame = table(100, customer=customers)
    frame.loc[50, "label"] = "odd"
    path = str(write("table.csv", frame.to_csv(index=False)))
    for seed in range(20):
        data = DataModule(path, split_by="customer", seed=seed).read()
        assert {"big", "rare"} <= values(frame, data, "train", "customer")


def test_a_customer_is_known_in_any_case_and_a_row_without_one_stands_alone(read):
    data = read(table(6, customer=["Ann", "ANN ", None, None, "7", "7.0"]), split_by="customer", val_fraction=0)
    assert data.examples("train").groups.tolist() == [0, 0, 1, 2, 3, 3]


def test_the_latest_rows_are_held_out_and_folds_go_forward(read):
    frame = table(100, day=np.random.default_rng(0).permutation(100) // 7)
    data = read(frame, time="day")
    assert values(frame, data, "val", "day") == {11, 12, 13, 14}
    assert max(values(frame, data, "train", "day")) == 10
    assert "day" in [column.name for column in data.dataset.schema.columns]
    folds = read(frame, time="day", val_fraction=0).folds(5)
    assert len(folds) == 5
    for fold in folds:
        assert values(frame, fold, "train", "day") == set(range(min(values(frame, fold, "test", "day"))))


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%Y %I:%M %p", "%d %b %Y", "%Y%m%d"])
def test_dates_are_ordered_by_time_and_not_as_text(read, spelling):
    order = np.random.default_rng(0).permutation(100)
    frame = table(100, order=order, day=pd.date_range("2023-10-01", periods=100)[order].strftime(spelling))
    assert values(frame, read(frame, time="day"), "val", "order") == set(range(80, 100))


def test_a_running_number_named_as_the_time_stays_an_input(read):
    columns = read(table(100, step=range(100)), time="step").dataset.schema.columns
    assert (columns[-1].name, columns[-1].kind) == ("step", "time")


def test_with_both_columns_the_newest_customers_are_held_out(read):
    customers = np.arange(100) // 10
    frame = table(100, customer=customers, day=customers + np.arange(100) % 10)
    assert values(frame, read(frame, time="day", split_by="customer"), "val", "customer") == {8, 9}


def test_data_without_copies_gets_the_plain_stratified_split(read):
    data = read(table())
    assert places(data, "val") == hold_out(torch.arange(400) % 2, 0.1, 0)[1].tolist()
    assert data.examples("train").groups is None


@pytest.mark.parametrize("distinct", [30, 100, 1000])
def test_copies_never_straddle_a_split(read, notices, distinct):
    frame = pd.concat([table(distinct)] * 4, ignore_index=True)
    data = read(frame)
    assert said(notices, f"only {distinct:,} different")
    assert not values(frame, data, "train", "a") & values(frame, data, "val", "a")
    for fold in data.folds(5):
        assert not values(frame, fold, "train", "a") & values(frame, fold, "test", "a")


def test_copies_join_the_customers_that_share_them(read):
    frame = pd.concat([table(100)] * 2, ignore_index=True).assign(customer=np.arange(200) // 2)
    data = read(frame, split_by="customer")
    for column in ("a", "customer"):
        assert not values(frame, data, "train", column) & values(frame, data, "val", column)


def test_copies_of_an_image_file_stay_together(write, tmp_path):
    for number in range(40):
        write(f"photos/{number % 2}/{number}.png", Image.new("L", (8, 8), number % 20))
    data = DataModule(str(tmp_path / "photos"), seed=0).read()
    train, val = (set(data.rows(name).hashes()) for name in ("train", "val"))
    assert (len(train), len(val), len(train | val)) == (16, 4, 20)


@pytest.mark.parametrize(("columns", "levels"), [(1, 5), (2, 4), (4, 3), (3, 6)])
def test_a_table_of_a_few_categories_is_split_row_by_row(read, notices, columns, levels):
    cells = np.random.default_rng(0).choice(list("pqrstu")[:levels], (1000, columns))
    data = read(pd.DataFrame(cells).add_prefix("x").assign(label=np.arange(1000) % 2))
    assert places(data, "val") == hold_out(torch.arange(1000) % 2, 0.1, 0)[1].tolist()
    assert not said(notices, "copies")


def test_a_format_1_schema_keeps_its_split_despite_copies(read):
    frame = pd.concat([table(100)] * 4)
    stored = read(frame).dataset.schema.to_dict()
    del stored["copies_together"]
    data = read(frame, Schema.from_dict(stored))
    assert places(data, "val") == hold_out(torch.arange(400) % 2, 0.1, 0)[1].tolist()
    assert not Schema.from_dict(data.dataset.schema.to_dict()).copies_together


def test_leaks_into_the_users_own_validation_split_are_pointed_out(write, tmp_path, notices):
    frame = table(40, customer=np.arange(40) // 4)
    write("data/train.csv", frame[:30].to_csv(index=False))
    write("data/val.csv", frame[25:].to_csv(index=False))
    DataModule(str(tmp_path / "data"), split_by="customer").read()
    assert said(notices, "repeats training rows in 5 rows")
    assert said(notices, "'customer' with training in 7 rows")


@pytest.mark.parametrize(("rare", "weight", "expected"), [(5, None, True), (30, None, False), (5, "w", False)])
def test_a_strong_imbalance_is_pointed_out(read, notices, rare, weight, expected):
    fraud = np.arange(100) < rare
    data = read(table(100, label=np.where(fraud, "fraud", "ok"), w=np.where(fraud, 19, 1)), weight=weight)
    note_imbalance(data.dataset, data.selections["train"])
    assert said(notices, "'fraud' is 5%", "--model.class_weight") == expected
