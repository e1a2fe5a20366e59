from pathlib import Path

import pandas as pd
import pytest
import torch
from openpyxl import load_workbook

import nystrom
from nystrom.backbones import Identity
from nystrom.data import Schema
from nystrom.data.formats.output import write_table
from nystrom.heads import LinearHead
from nystrom.inference.answers import Answerer, Question, as_written
from nystrom.model.network import Network
from nystrom.tasks import Classification, Regression
from tests.data.checks import refused


def table_of(task, outputs):
    schema = Schema("features", task.name, list(task.classes), (1,), n_targets=task.n_outputs)
    head = LinearHead().initialize(torch.zeros(2, 1), torch.zeros(2, task.n_outputs))
    answerer = Answerer(Network(Identity(), head, schema), Question())
    ids = list(range(len(outputs)))
    return as_written(answerer.tabulate(ids, [{"scores": torch.as_tensor(outputs)}], {}), task)


def predicted_cells(path):
    return [row[1] for row in load_workbook(path).active.iter_rows(min_row=2)]


@pytest.mark.parametrize(
    ("classes", "stored"),
    [
        (("007", "7", "=SUM(A1)", "#N/A", "-x"), None),
        (("1.50", "2"), None),
        (("12345678901234567890", "1"), None),
        (("-1", "0", "12"), [-1, 0, 12]),
        ((0.1, 2), [0.1, 2]),
    ],
)
def test_text_stays_text_and_numbers_are_numbers(tmp_path, classes, stored):
    table = table_of(Classification(classes), torch.eye(len(classes)))
    write_table(tmp_path / "out.parquet", table)
    write_table(tmp_path / "out.XLSX", table)
    frame, cells = pd.read_parquet(tmp_path / "out.parquet"), predicted_cells(tmp_path / "out.XLSX")
    assert frame.prediction.tolist() == [cell.value for cell in cells] == (stored or list(classes))
    assert {cell.data_type for cell in cells} == {"n" if stored else "s"}
    assert (frame.id.tolist(), frame.confidence.dtype) == (list(range(len(classes))), float)


def test_quantities_have_no_exponent_or_apostrophe(tmp_path):
    table = table_of(Regression(1), [[-2.5e-7], [3e20], [-0.1]])
    for suffix in ("tsv", "xlsx", "parquet"):
        write_table(tmp_path / f"out.{suffix}", table)
    expected = "id\tprediction\tconfidence\n0\t-0.00000025\t\n1\t300000000000000000000.0\t\n2\t-0.1\t\n"
    assert (tmp_path / "out.tsv").read_text() == expected
    cells = [(cell.value, cell.number_format) for cell in predicted_cells(tmp_path / "out.xlsx")]
    assert cells == [(-2.5e-7, "0.00000000"), (3e20, "0"), (-0.1, "General")]
    assert pd.read_parquet(tmp_path / "out.parquet").prediction.tolist() == [-2.5e-7, 3e20, -0.1]

    write_table(tmp_path / "out.csv", table_of(Regression(2), [[-1.5, 1e-5]]))
    assert (tmp_path / "out.csv").read_text() == "id,prediction,confidence\n0,-1.5 0.00001,\n"


def test_text_that_a_workbook_cannot_hold_is_escaped(tmp_path):
    write_table(tmp_path / "out.xlsx", table_of(Classification(("a\x01", "b\udce9")), torch.eye(2)))
    assert [cell.value for cell in predicted_cells(tmp_path / "out.xlsx")] == ["a\\x01", "b\\udce9"]


@pytest.mark.parametrize("labels", [[0.5, 1.25, 7.1, 9.3], ["a", "a", "b", "b"]])
def test_a_prediction_that_is_not_finite_is_refused(labels):
    rows = pd.DataFrame({"x": [1.1, 1.2, 2.3, 2.4], "y": labels})
    model = nystrom.fit(rows, config="head/linear", assess=False, trainer={"max_epochs": 0})
    model.head.output_shift[0] = torch.inf
    with refused("row with id 0 .* is not finite"):
        model.predict(rows)


def test_the_commands_write_the_format_that_is_named(cli, refusal):
    Path("rows.csv").write_text("a,label\n1.5,007\n1.7,007\n,\n8.5,=1+1\n8.1,=1+1\n1.6,\n")
    cli("fit", "--data.path", "rows.csv", "--config", "head/linear", "--trainer.max_epochs", 0)
    cli("predict", "--ckpt_path", "latest", "--output", "out.xlsx")
    rows = [row[:2] for row in load_workbook("out.xlsx").active.values]
    assert rows == [("id", "prediction"), (0, "007"), (1, "007"), (3, "=1+1"), (4, "=1+1"), (5, "007")]
    cli("suggest", "--data.path", "rows.csv", "--count", 1, "--output", "next.parquet")
    assert pd.read_parquet("next.parquet").to_dict("list") == {"id": [5], "rank": [1]}
    Path("bad.csv").write_text("")
    for command in ("predict", "suggest"):
        assert ".json files" in refusal(
            command, "--ckpt_path", "latest", "--data.path", "bad.csv", "--output", "a.json"
        )
