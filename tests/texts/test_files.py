from pathlib import Path

import pytest
import torch

from nystrom.data import read_dataset
from nystrom.tasks.multilabel import LEAST_THRESHOLD, MultiLabel
from tests.data.checks import read_inputs, refused

pytestmark = pytest.mark.usefixtures("project")


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def schema_of(labels):
    write({"rows.tsv": "x\ty\n" + "".join(f"{row**1.5:.0f}\t{label}\n" for row, label in enumerate(labels))})
    return read_dataset("rows.tsv").schema


def test_a_bar_joins_labels_unless_every_cell_has_one():
    assert schema_of(["anger|annoyance", "joy", "anger", "joy|love"]).classes == ["anger", "annoyance", "joy", "love"]
    assert schema_of(["pets|dogs", "pets|cats", "food|rice"]).task == "classification"


def test_two_marks_between_labels_are_refused():
    with refused("joined by '\\|', and 'a;b' by ';'"):
        schema_of(["a|b", "a", "b", "a;b"])


def test_a_typing_error_among_decimal_commas_is_reported():
    with refused("a regression target is a number"):
        schema_of([*(f"{a},{b}" for a in range(1, 10) for b in range(1, 10)), "3,x"])


def test_one_text_file_is_a_text_where_texts_are_expected():
    write({"d/train/a/1.txt": "one", "d/train/b/2.txt": "two", "d/unlabeled/3.txt": "so, a text\nof two lines\n"})
    dataset = read_dataset("d")
    assert dataset.splits["unlabeled"].rows.ids == ["unlabeled/3.txt"]
    assert read_inputs("d/unlabeled/3.txt", dataset.schema).parts[0].typed() == ["so, a text of two lines"]


def test_a_table_in_a_text_file_beside_a_folder_stays_a_table():
    write({"d/data.txt": "x,label\n0.5,a\n2.5,b\n", "d/docs/readme.txt": "About the data."})
    assert read_dataset("d").schema.classes == ["a", "b"]


@pytest.mark.parametrize("last", ["close it, please", "close it; thanks", '"close it, please"'])
def test_one_column_of_texts_needs_no_quotes(last):
    write({"new.csv": f"text\nwhere is my card?\nmy pin is blocked\n{last}\n"})
    rows = read_dataset("new.csv", labels_optional=True).splits["unlabeled"].rows
    assert rows.parts[0].typed() == ["where is my card?", "my pin is blocked", last.strip('"')]


def test_nan_in_json_is_no_label():
    write({"r.jsonl": '{"x": 0.5, "label": "a"}\n{"x": 1.5, "label": "b"}\n{"x": 4, "label": NaN}\n'})
    assert read_dataset("r.jsonl").schema.classes == ["a", "b"]


def test_a_label_that_cannot_be_learnt_is_not_given_to_every_row():
    truth = -torch.ones(100, 1).index_fill(0, torch.tensor(3), -1)
    assert MultiLabel(("rare",)).tune_thresholds(None, torch.full((100, 1), -5.0), truth) == [LEAST_THRESHOLD]
