"""Whatever Python users hold becomes a data set, and new rows for its schema."""

import io
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch
from PIL import Image as Pillow
from torch.utils import data as td

from nystrom.core.messages import NystromWarning
from nystrom.data import Schema, read_dataset
from nystrom.data.reading.roles import Roles
from nystrom.data.tables.choices import ColumnChoices
from tests.data.checks import everything, inputs, labels, refused

FRAME = pd.DataFrame({"age": [1.5, 7.25, 3.5, 9.75] * 3, "town": ["Lyon", "Oslo", "Oslo"] * 4})
ANSWERS = ["no", "yes"] * 6
LABELLED = FRAME.assign(label=ANSWERS)
X, Y = torch.arange(24.0).reshape(12, 2) ** 1.5, torch.arange(12) % 2
PICTURES = [Pillow.new("RGB", (4, 4), (20 * row, 0, 0)) for row in range(12)]
TEXTS = ["good", "bad"] * 6


class Rows(td.Dataset):
    def __init__(self, *columns):
        self.rows = list(zip(*columns, strict=True)) if len(columns) > 1 else columns[0]

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        return self.rows[index]


class Image:
    """Hugging Face's feature of that name."""


class HuggingFace:
    """What is used of a ``datasets.Dataset``."""

    features = None

    def __init__(self, columns, **features):
        self.table = pa.table(columns)
        self.features = dict.fromkeys(columns) | features

    def __len__(self):
        return len(self.table)

    def with_format(self, kind):
        return {"arrow": self.table}[kind]


def encoded(picture):
    file = io.BytesIO()
    picture.save(file, "PNG")
    return {"bytes": file.getvalue(), "path": None}


CLASSES = SimpleNamespace(names=["no", "yes"])
TABLES = {
    "columns": LABELLED.to_dict("list"),
    "typed columns": {"age": torch.tensor(FRAME.age), "town": pa.chunked_array([FRAME.town]), "label": LABELLED.label},
    "records": LABELLED.to_dict("records"),
    "pair": (FRAME, ANSWERS),
    "pair of records and a named series": (FRAME.to_dict("records"), pd.Series(ANSWERS, name="bought")),
    "data set of dicts": Rows(LABELLED.to_dict("records")),
    "loader of dicts": td.DataLoader(Rows(FRAME.to_dict("records"), ANSWERS), 5, shuffle=True, drop_last=True),
    "hugging face": HuggingFace({**FRAME.to_dict("list"), "bought": Y.tolist()}, bought=CLASSES),
}


@pytest.mark.parametrize("name", TABLES)
def test_every_form_of_a_table_reads_as_the_frame(name):
    data, expected = TABLES[name], read_dataset(LABELLED)
    dataset = read_dataset(data, validation=(FRAME[1:3], ANSWERS[1:3]))
    assert (inputs(dataset), labels(dataset)) == (inputs(expected), ANSWERS)
    assert (inputs(dataset, "val"), labels(dataset, "val")) == (inputs(expected)[1:3], ANSWERS[1:3])
    assert labels(read_dataset(data, schema=dataset.schema)) == ANSWERS
    assert expected.schema.preprocess(data[0] if isinstance(data, tuple) else data).tolist() == inputs(expected)


def test_a_dict_is_one_row_and_a_missing_key_is_a_gap():
    schema = read_dataset(LABELLED).schema
    assert schema.preprocess({"town": "Oslo", "age": 7.25}).tolist() == schema.preprocess(FRAME[1:2]).tolist()
    assert schema.preprocess({"town": "Oslo", "age": None})[0, 0].isnan()
    assert schema.preprocess([{"town": "Oslo"}, {"town": "Oslo", "age": 2}])[:, 0].isnan().tolist() == [True, False]


def test_later_arrays_hold_cells_as_the_training_array_did():
    array = np.column_stack([X[:, 0], Y + 1, X[:, 1]])
    dataset = read_dataset((array, Y), choices=ColumnChoices({1: "category"}, drop=2))
    assert (dataset.schema.kind, dataset.schema.shape) == ("table", (2,))
    assert Schema.from_dict(dataset.schema.to_dict()).preprocess(array).tolist() == inputs(dataset)


@pytest.mark.parametrize(
    "data",
    [
        (X, Y),
        td.TensorDataset(X, Y),
        Rows(X.numpy(), Y.tolist()),
        list(zip(X, Y, strict=True)),
        td.DataLoader(td.TensorDataset(X, Y), 5, shuffle=True, drop_last=True),
    ],
)
def test_tensors_are_features(data):
    dataset = read_dataset(data, validation=td.TensorDataset(X[:1], Y[1:2]))
    assert (dataset.schema.kind, inputs(dataset), labels(dataset)) == ("features", X.tolist(), Y.tolist())
    assert labels(dataset, "val") == [1]
    for new in (td.TensorDataset(X, Y), td.TensorDataset(X), td.DataLoader(Rows(X), 5), X.numpy()):
        assert torch.equal(dataset.schema.preprocess(new), X)


def test_several_targets_and_tensors_that_are_kept():
    assert torch.equal(read_dataset((X, X + 0.5)).splits["train"].targets, X + 0.5)
    pixels = torch.arange(12 * 16).reshape(12, 4, 4).byte()
    assert read_dataset((pixels, Y)).schema.kind == "images"
    kept = read_dataset(td.TensorDataset(pixels, Y), keep_tensors=True)
    torch.testing.assert_close(everything(kept.splits["train"].rows), pixels)


@pytest.mark.parametrize(
    "data",
    [
        Rows(PICTURES, ANSWERS),
        Rows([np.asarray(picture) for picture in PICTURES], ANSWERS),
        {"photo": PICTURES, "label": ANSWERS},
        HuggingFace({"photo": list(map(encoded, PICTURES)), "labels": Y.tolist()}, photo=Image(), labels=CLASSES),
    ],
)
def test_images_in_memory(data):
    dataset = read_dataset(data, validation=(PICTURES[:2], ANSWERS[:2]))
    rows = dataset.splits["train"].rows
    assert (dataset.schema.kind, labels(dataset), rows.ids[3]) == ("images", ANSWERS, "3")
    assert (everything(rows)[:, 0, 0, 0] * 255).round().tolist() == list(range(0, 240, 20))
    assert len(set(rows.row_keys())) == 12
    assert torch.equal(dataset.schema.preprocess(data), everything(rows))


def test_images_beside_columns_stay_with_their_rows():
    columns = {**LABELLED.to_dict("list"), "photo": [*PICTURES[:11], None], "weight": [0] + [1] * 11}
    dataset = read_dataset(columns, roles=Roles(weight="weight"))
    photos = everything(dataset.splits["train"].rows.blocks()[1])
    assert (photos[:, 0, 0, 0] * 255).round().tolist() == [*range(20, 220, 20), 255]


@pytest.mark.parametrize("data", [(pd.Series(TEXTS), Y), Rows(TEXTS, Y), td.DataLoader(Rows(TEXTS, Y), 5)])
def test_strings_are_texts_however_few(data):
    dataset = read_dataset(data, validation=(["so so"], [1]))
    assert dataset.schema.is_text
    assert dataset.splits["train"].rows.blocks()[1].typed() == TEXTS
    assert dataset.splits["val"].rows.blocks()[1].typed() == ["so so"]
    assert dataset.schema.read(Rows(TEXTS, Y))[0].blocks()[1].typed() == TEXTS


def test_a_dict_of_hugging_face_splits():
    def split(codes):
        return HuggingFace({**FRAME.to_dict("list"), "label": codes}, label=CLASSES)

    splits = {"train": split(Y.tolist()), "validation": split([1] * 11 + [-1]), "extra": split([0] * 12)}
    with pytest.warns(NystromWarning) as caught:
        dataset = read_dataset(splits)
    assert (list(dataset.splits), labels(dataset, "val")) == (["train", "val"], ["yes"] * 11)
    assert "not read: 'extra'" in str(caught[0].message)
    assert "1 row without a label" in str(caught[1].message)
    with refused("Give one of them"):
        dataset.schema.preprocess(splits)


def test_lists_of_class_labels_are_several_labels():
    data = HuggingFace({"age": FRAME.age, "tags": [[0], [0, 1], []] * 4}, tags=SimpleNamespace(feature=CLASSES))
    assert read_dataset(data).splits["train"].targets[:3].tolist() == [[1, -1], [1, 1], [-1, -1]]


def test_validation_from_a_file_replaces_the_datas_own(write):
    path = write("later.csv", "town,age,label\nOslo,7.25,yes\n")
    dataset = read_dataset({"train": LABELLED, "val": LABELLED}, validation=path)
    assert inputs(dataset, "val") == inputs(dataset)[1:2]


@pytest.mark.parametrize(
    ("data", "validation", "message"),
    [
        ((X, Y[:5]), None, "12 rows, but 5 targets"),
        ({"a": [1, 2], "label": [1]}, None, "'label' is no column"),
        (td.TensorDataset(X, Y, Y), None, r"3 items.*\(input, target\)"),
        (td.TensorDataset(X), None, r"no labels.*\(X, y\)"),
        (Rows([]), None, "no rows"),
        (Rows([X[0], X[0, :1]], [0, 1]), None, "differ in shape"),
        ((LABELLED, pd.Series(ANSWERS, name="label")), None, "2 columns called 'label'"),
        ({"first": LABELLED, "second": LABELLED}, None, "splits are called"),
        (LABELLED, FRAME, "validation data has no column 'label'"),
        (LABELLED, LABELLED.drop(columns="age"), "validation data lacks 1 column"),
        (LABELLED, LABELLED.assign(label="maybe"), "label 'maybe'"),
        (LABELLED, {"train": LABELLED, "test": LABELLED}, "Give one of them"),
        (None, None, "shape"),
    ],
)
def test_bad_data_is_refused(data, validation, message):
    with refused(message):
        read_dataset(data, validation=validation)
