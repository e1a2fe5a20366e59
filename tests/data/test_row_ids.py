import pytest
from openpyxl import Workbook

from nystrom.data import read_dataset
from tests.data.checks import read_inputs, said


@pytest.fixture
def schema(write):
    return read_dataset(write("train.csv", "a,label\n1.5,x\n2.5,y\n7,x\n")).schema


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("cells.csv", "a,b\n,\n1,1\n,\n2,2\n,\n"),
        ("lines.csv", "Title\n\na,b\n\n1,1\n \n2,2\n\n"),
        ("one_column.csv", 'a\n\n1\n""\n2\n'),
        ("windows.csv", "a,b\r\r\n,\r\r\n1,1\r\r\n,\r\r\n2,2\r\r\n"),
        ("rows.libsvm", "# made today\n\n1 1:1\n# more\n\n0 1:2\n"),
    ],
)
def test_empty_rows_keep_their_places(write, schema, notices, name, text):
    assert list(read_inputs(write(name, text), schema).ids) == ["1", "3"]
    assert said(notices, "2 empty rows")


def test_empty_rows_of_a_workbook_keep_their_places(tmp_path, schema):
    book = Workbook()
    book.active["A3"], book.active["A5"], book.active["A7"] = "a", 1, 2
    book.save(tmp_path / "new.xlsx")
    assert list(read_inputs(tmp_path / "new.xlsx", schema).ids) == ["1", "3"]


def test_unlabelled_rows_keep_their_places_too(write):
    dataset = read_dataset(write("train.csv", "a,label\n1.5,x\n,\n2.5,y\n7,\n"))
    assert list(dataset.splits["unlabeled"].rows.ids) == ["3"]
