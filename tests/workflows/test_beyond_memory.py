"""Predicting a file in parts, and fitting Parquet a column at a time, give what reading it whole does."""

import gzip
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import nystrom
from nystrom.data import read_dataset
from nystrom.data.formats.discovery import read_in_parts
from nystrom.data.reading.roles import Roles
from tests.samples import customers


def rows(count, seed=0):
    frame = customers(count, seed).drop(columns="price")
    return frame.assign(day=pd.date_range("2020-01-01", periods=count).strftime("%d/%m/%Y"))


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory):
    model = nystrom.fit(rows(200), "churned", "head/prototypes", id="customer", assess=False)
    return model.save(tmp_path_factory.mktemp("model") / "model.ckpt")


@pytest.fixture
def predict(cli, checkpoint, monkeypatch, capsys):
    def run(path, output="out.csv", *flags, size):
        monkeypatch.setattr("nystrom.data.formats.discovery.PART_BYTES", size)
        monkeypatch.setattr("nystrom.data.formats.discovery.PART_CELLS", size // 8)
        cli("predict", "--ckpt_path", checkpoint, "--data.path", path, "--output", output, *flags)
        read = {".csv": pd.read_csv, ".parquet": pd.read_parquet, ".xlsx": pd.read_excel}[Path(output).suffix]
        return read(output), sorted(capsys.readouterr().err.splitlines())

    return run


def untidy():
    """Rows whose notes span lines, with gaps, unseen plans, far sizes, and ids that end as texts."""
    frame = rows(300, seed=1).assign(note=[f'said "no",\n{row}\nlines' if row % 3 else "5" for row in range(300)])
    frame["customer"] = [*map(str, range(299)), "last"]
    frame.loc[::40, "plan"], frame.loc[5::50, "size"], frame.loc[7::60, "noise"] = "Tin", 1e4, np.nan
    return frame


def save_with_title(frame):
    text = frame.to_csv(index=False, sep=";", decimal=",", lineterminator="\r\n").replace("\r\n100;", "\r\n\r\n100;")
    Path("new.csv").write_bytes(f"Café report\r\n{text}".encode("cp1252"))
    return "new.csv"


def save_packed(frame):
    Path("new.csv.gz").write_bytes(gzip.compress(frame.to_csv(index=False).encode()))
    return "new.csv.gz"


def save_parts(frame):
    Path("new").mkdir()
    for number, start in enumerate(range(0, len(frame), 70)):
        frame[start : start + 70].to_parquet(f"new/part-{number}.parquet", index=False, row_group_size=25)
    return "new"


@pytest.mark.parametrize(
    ("save", "output"), [(save_with_title, "out.csv"), (save_packed, "out.xlsx"), (save_parts, "out.parquet")]
)
def test_parts_give_the_answers_and_the_warnings_of_the_whole(save, output, predict):
    path = save(untidy())
    whole, said = predict(path, output, "--keep", "note", size=2**22)
    parts, said_of_parts = predict(path, output, "--keep", "note", size=1500)
    assert len(list(read_in_parts(path, ["calls"]))) > 5
    assert len(whole) == 300
    pd.testing.assert_frame_equal(parts, whole, atol=1e-5)
    assert said_of_parts == said
    assert any("8 cells in 'plan'" in line for line in said)


def test_a_fault_in_a_late_part_names_its_row_and_writes_nothing(predict, capsys):
    rows(300).astype({"size": object}).assign(size=[1.5] * 299 + ["big"]).to_csv("new.csv", index=False)
    with pytest.raises(SystemExit):
        predict("new.csv", size=1500)
    assert "row 301: column 'size' has 'big'" in capsys.readouterr().err
    assert not Path("out.csv").exists()


def test_parts_cannot_read_a_date_in_two_ways(predict, capsys):
    rows(300).assign(day=["01/02/2020"] * 299 + ["01/25/2020"]).to_csv("new.csv", index=False)
    with pytest.raises(SystemExit):
        predict("new.csv", size=1500)
    assert "column 'day' reads differently" in capsys.readouterr().err


@pytest.mark.parametrize("settling", [0, 299])
def test_one_cell_anywhere_settles_the_dates_of_every_part(settling, cli, monkeypatch):
    days = pd.date_range("2020-01-01", periods=200)
    model = nystrom.fit(rows(200).assign(day=days), "churned", "head/prototypes", id="customer", assess=False)
    new = rows(300).assign(day=[f"{25 if row == settling else 1 + row % 12:02}/02/2020" for row in range(300)])
    new.to_csv("new.csv", index=False)
    monkeypatch.setattr("nystrom.data.formats.discovery.PART_BYTES", 1500)
    cli("predict", "--ckpt_path", model.save("model.ckpt"), "--data.path", "new.csv", "--output", "out.csv")
    wanted = model.predict(new.assign(day=pd.to_datetime(new.day, dayfirst=True)))
    np.testing.assert_allclose(pd.read_csv("out.csv").confidence, wanted.confidence, atol=1e-4)


def test_parquet_on_disk_reads_as_it_does_in_memory(project, monkeypatch):
    frame = rows(300).assign(weight=np.arange(300) % 3, level=pd.Categorical(np.arange(300) % 4))
    frame.to_parquet("rows", partition_cols=["plan"])

    def read():
        dataset = read_dataset("rows", target="churned", roles=Roles(weight="weight", id="customer"))
        split = dataset.splits["train"]
        return (
            dataset.schema,
            split.rows.ids,
            split.targets.tolist(),
            split.rows[torch.arange(200)].nan_to_num().tolist(),
        )

    in_memory = read()
    for module in ("formats.parquet", "tables.encoding"):
        monkeypatch.setattr(f"nystrom.data.{module}.is_large", lambda _: True)
    assert read() == in_memory
