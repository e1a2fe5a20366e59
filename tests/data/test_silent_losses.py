"""Tables that could be read without an error, but wrongly."""

import pandas as pd
import pytest

from nystrom.core.messages import NystromWarning
from nystrom.data import read_dataset
from tests.data.checks import inputs, read_frame, refused, said


def table(header, cells):
    return "\n".join([header, *(f"{cell},{'pq'[row % 2]}" for row, cell in enumerate(cells))]) + "\n"


def test_two_stray_quotes_do_not_swallow_rows(write):
    cells = ["red", '"blue', "red", "blue", '"red', "blue"]
    with refused("line 3, opens a quotation mark"):
        read_dataset(write("a.csv", table("colour,label", cells)))


def test_a_cell_may_span_lines(write):
    assert len(inputs(read_dataset(write("a.csv", table("note,label", ['"a,\n""b"""', "c"] * 3))))) == 6


def test_a_second_header_is_no_class(write):
    with refused("row 6 repeats the header"):
        read_dataset(write("a.csv", 2 * table("colour,label", ["red", "blue"] * 2)))


def test_numbers_that_float32_blurs_are_named(write, notices):
    read_dataset(write("a.csv", table("time,label", [1_700_000_000 + row for row in range(40)])))
    assert said(notices, "'time'", "float32")
    with refused("float32"):
        read_dataset(write("b.csv", "x,y\n" + "".join(f"{row},{1.7e9 + row / 2}\n" for row in range(40))))


def test_numbers_among_more_words_are_reported(write):
    with refused("'missing' among numbers"):
        read_dataset(write("a.csv", table("age,label", [row if row % 3 == 0 else "missing" for row in range(90)])))


@pytest.mark.parametrize(
    ("words", "values"), [(["01", "02", "A1"], [1, 2]), (["FALSE", "TRUE", "maybe"], [False, True])]
)
def test_categories_that_pandas_retypes_are_known(words, values, write):
    schema = read_dataset(write("a.csv", table("code,label", words * 2))).schema
    codes = schema.preprocess(pd.DataFrame({"code": values}))[:, 0].long()
    assert [schema.columns[0].categories[code] for code in codes] == words[:2]


def test_python_is_warned_of_a_column_that_is_left_out_or_has_gone_empty():
    frame = pd.DataFrame({"id": range(20), "town": ["Bern", "Oslo"] * 10})
    with pytest.warns(NystromWarning, match="left out as ids.*'id'"):
        schema = read_frame(frame).schema
    with pytest.warns(NystromWarning, match="'town'"):
        schema.preprocess(frame.assign(town=""))
