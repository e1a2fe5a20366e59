import pandas as pd
import pytest

from nystrom.cli.terminal import check_output
from nystrom.data import read_dataset
from tests.data.checks import inputs, labels, refused

FRAME = pd.DataFrame({"a": [0.5 + row * row for row in range(12)], "label": ["007", "a/b", "7"] * 4})


@pytest.fixture
def save(write):
    return lambda name, frame: write(name, frame.to_parquet())


def test_parts_are_one_table_in_their_natural_order(save, write, tmp_path):
    for row in range(12):
        save(f"sales.parquet/part-{row}.snappy.parquet", FRAME.iloc[[row], :: (-1) ** row])
    save("sales.parquet/part-12.parquet", FRAME[:0])
    for name in ("_SUCCESS", ".part-0.parquet.crc", "_temporary/part-0.parquet"):
        write(f"sales.parquet/{name}", "")
    for path in (tmp_path / "sales.parquet", tmp_path):
        dataset = read_dataset(path)
        assert (inputs(dataset), labels(dataset)) == (FRAME[["a"]].to_numpy().tolist(), FRAME.label.tolist())
    with refused("overwrite an input"):
        check_output(tmp_path / "sales.parquet/part-12.parquet", tmp_path / "sales.parquet")


def test_partition_folders_give_a_column_as_typed(tmp_path):
    FRAME.assign(label=[None, *FRAME.label[1:]]).to_parquet(tmp_path / "sales", partition_cols=["label"])
    dataset = read_dataset(tmp_path / "sales")
    assert sorted(zip(inputs(dataset), labels(dataset), strict=True)) == [([a], y) for a, y in FRAME.to_numpy()[1:]]
    assert inputs(dataset, "unlabeled") == [[0.5]]


def test_a_folder_of_parts_may_be_a_split(save, tmp_path):
    for folder in ("train.parquet", "test"):
        save(f"{folder}/0.parquet", FRAME[:6].astype({"a": int}))
        save(f"{folder}/1.parquet", FRAME[6:])
    assert {name: len(split.rows) for name, split in read_dataset(tmp_path).splits.items()} == {"train": 12, "test": 12}


@pytest.mark.parametrize(
    ("name", "frame", "message"),
    [
        ("orders.parquet", FRAME.assign(b=1), "only one of .* has 'b'"),
        ("more.parquet", FRAME.assign(a="x"), "differ in type"),
        ("sales_test.parquet", FRAME, "several data files"),
        ("notes.csv", FRAME, "several data files"),
    ],
)
def test_different_tables_are_not_joined(save, tmp_path, name, frame, message):
    save("sales_train.parquet", FRAME)
    save(name, frame)
    with refused(message):
        read_dataset(tmp_path)
