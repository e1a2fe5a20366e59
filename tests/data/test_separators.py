"""Points and commas that may mark decimals or thousands."""

import pytest

from nystrom.data import read_dataset
from tests.data.checks import everything, inputs, read_inputs, refused, said


def table(*rows, separator="\t"):
    lines = [["a", "b", "label"], *([*row.split(), "pq"[place % 2]] for place, row in enumerate(rows))]
    return "".join(separator.join(line) + "\n" for line in lines)


@pytest.mark.parametrize(
    ("training", "later", "value"),
    [
        (["1.200,5 1", "0,5 2"], "4.500 1", 4500),
        (["1.200,5 1", "0,5 2"], "4,500 1", 4.5),
        (["1,200.5 1", "0.5 2"], "4,500 1", 4500),
        (["1,200.5 1", "0.5 2"], "4.500 1", 4.5),
        (["2000 -1,5", "0,5 2"], "4.500 1", 4500),
        (["7804 0.5", "3 1"], "4.500 1", 4500),
        (["7804 0.5", "2100 1"], "4.500 -0.1", 4500),
        (["7.25 1", "2.5 2"], "4,500 1", 4.5),
        (["7250.5 1", "2.5 2"], "4,500 -0,5", 4.5),
    ],
)
def test_the_training_table_settles_a_later_one(write, training, later, value):
    schema = read_dataset(write("train.txt", table(*training))).schema
    assert everything(read_inputs(write("new.txt", table(later)), schema))[0, 0] == value


def test_a_comma_that_training_cannot_settle_is_refused(write):
    schema = read_dataset(write("train.txt", table("7250.5 1", "2.5 2"))).schema
    with refused("'4,500'.*decimals or thousands"):
        read_inputs(write("new.txt", table("4,500 1")), schema)


def test_a_list_of_codes_decides_no_other_column(write, notices):
    with refused("'7,376'.*decimals or thousands"):
        read_dataset(write("t.csv", 'label,price,codes\na,"7,376","1,2"\nb,"3,842",2\n'))
    assert inputs(read_dataset(write("t.csv", table("7.376 1,2", "3.842 2", separator=";"))))[0][0] == 7376


def test_thousands_show_in_a_column_of_its_own(write):
    assert [row[0] for row in inputs(read_dataset(write("t.txt", table("718 1", "4.500 2", "95 3", "230 4"))))][
        1
    ] == 4500
    assert inputs(read_dataset(write("t.txt", table("1.234.567 1", "4.500 2"))))[1][0] == 4500


def test_points_are_questioned_unless_another_column_settles_them(write, notices):
    read_dataset(write("t.txt", table("2.317 0.5", "4.500 2")))
    assert not said(notices, "decimal points")
    read_dataset(write("t.txt", table("2.317 1", "4.500 2")))
    assert said(notices, "decimal points in 'a'")
