import os
import pickle
import zipfile

import numpy as np
import pytest
import torch

from nystrom.core.files import cache_folder
from nystrom.core.inputs import ImageFormat
from nystrom.data import read_dataset
from tests.data.checks import everything, inputs, labels, read_inputs, refused, said

X = np.arange(12.0).reshape(4, 3)
Y = np.array([-1, 1, 1, 5])


def test_features_keep_their_values_and_minus_one_is_a_label(write, notices):
    path = write("a.npz", {"X_train": X, "y_train": Y, "x_valid": X[:1], "y_valid": Y[:1], "x_unlabeled": -X, "z": Y})
    dataset = read_dataset(path)
    assert (dataset.schema.kind, list(dataset.splits)) == ("features", ["train", "val", "unlabeled"])
    assert inputs(dataset) == X.tolist()
    assert [(label, type(label)) for label in dataset.schema.classes] == [(-1, int), (1, int), (5, int)]
    assert everything(read_inputs(path, dataset.schema)).tolist() == (-X).tolist()
    assert said(notices, "not read: 'z'")


@pytest.mark.parametrize(
    ("y", "expected"),
    [(Y[:, None], [-1, 1, 1, 5]), (np.eye(2)[[0, 1, 1, 0]], [0, 1, 1, 0]), (np.array([b"a", b"b"] * 2), list("abab"))],
)
def test_forms_of_labels(write, y, expected):
    assert labels(read_dataset(write("a.npz", {"x": X, "y": y}))) == expected


def test_several_regression_targets(write):
    assert read_dataset(write("a.npz", {"x": X, "y": X[:, :2]})).splits["train"].targets.tolist() == X[:, :2].tolist()


@pytest.mark.parametrize(
    ("x", "kind", "shape"),
    [
        (np.ones((4, 5, 6), np.uint8), "images", (1, 5, 6)),
        (np.ones((4, 5, 6, 3), np.uint8), "images", (3, 5, 6)),
        (np.ones((4, 3, 5, 6)) / 2, "images", (3, 5, 6)),
        (np.ones((4, 3, 5, 6)) * 2, "features", (3, 5, 6)),
        (np.ones((4, 8, 2, 2)), "features", (8, 2, 2)),
        (np.ones((4, 9), np.uint8), "features", (9,)),
    ],
)
def test_what_counts_as_images(write, x, kind, shape):
    dataset = read_dataset(write("a.npz", {"x": x, "y": Y}))
    assert (dataset.schema.kind, dataset.schema.shape) == (kind, shape)
    rows = dataset.splits["train"].rows
    assert rows[torch.arange(0)].shape == (0, *shape)
    assert torch.equal(dataset.schema.preprocess(x), everything(rows))


@pytest.mark.parametrize("scale", [np.uint8(255), 1.0])
def test_image_arrays_take_another_format(write, scale):
    x = np.zeros((4, 5, 6, 3), np.uint8)
    x[..., 0] = 1
    dataset = read_dataset(write("a.npz", {"x": x * scale, "y": Y}))
    assert everything(dataset.splits["train"].rows).mean((0, 2, 3)).tolist() == [1, 0, 0]
    grey = dataset.with_image_format(ImageFormat(1, 8, 9))
    torch.testing.assert_close(
        everything(grey.splits["train"].rows), torch.full((4, 1, 8, 9), 0.299), atol=2e-3, rtol=0
    )
    assert grey.splits["train"].rows[torch.arange(0)].shape == (0, 1, 8, 9)
    with refused("does not hold images"):
        dataset.schema.preprocess(x * 255.0)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": np.where(X == 7, np.nan, X), "y": Y}, "NaN in row 2"),
        ({"x": X * 1e300, "y": Y}, "in row 0"),
        ({"x": X, "y": [0, 1, np.inf, 1]}, "inf in row 2"),
        ({"x": X, "y": Y[:3]}, "4 rows, but 3 labels"),
        ({"x": X, "y": Y * 0}, "only one class"),
        ({"x": X}, "no labels"),
        ({"x": X[:, 0], "y": Y}, "one row a sample"),
        ({"x": X[:0], "y": Y[:0]}, "no rows"),
        ({"x": X.astype(str), "y": Y}, "real numbers"),
        ({"arr_0": X}, "no x_train"),
        ({"x_test": X, "y_test": Y}, "no train split"),
        ({"x_train": X, "y_train": Y, "x_test": X[:, :2], "y_test": Y}, "2 values a row.*has 3"),
        ({"x_train": X, "y_train": Y, "x_test": X, "y_test": Y + 9}, "label 8"),
    ],
)
def test_bad_arrays_are_refused(write, arrays, message):
    with refused(message):
        read_dataset(write("a.npz", arrays))


def test_pickles_are_never_loaded(write, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    with refused("pickled objects"):
        read_dataset(write("a.npz", {"x": X, "y": np.array([Trap()] * 4)}))
    with refused("as an .npz"):
        read_dataset(write("b.npz", pickle.dumps(Trap())))
    with refused("not a text file"):
        read_dataset(write("c.pkl", pickle.dumps(Trap())))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def all_large(monkeypatch):
    monkeypatch.setattr("nystrom.data.formats.npz.MAX_LOADED_BYTES", 0)
    monkeypatch.setattr("nystrom.data.formats.npz.MIN_MAPPED_BYTES", 0)
    monkeypatch.setattr("nystrom.data.rows.arrays.CHUNK_NUMBERS", 4096)
    monkeypatch.setattr("nystrom.data.rows.arrays.WINDOW_BYTES", 4096)


@pytest.mark.usefixtures("all_large")
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_large_members_stay_on_disk(tmp_path, save, order):
    x = np.asarray(np.random.default_rng(0).random((200, 100)), ">f4", order)
    save(tmp_path / "a.npz", y=np.arange(200) % 2, x=x)
    pickled = pickle.dumps(read_dataset(tmp_path / "a.npz").splits["train"].rows)
    assert len(pickled) < x.nbytes / 10
    assert pickle.loads(pickled)[torch.tensor([199, 3])].tolist() == x[[199, 3]].tolist()


@pytest.mark.usefixtures("all_large")
def test_an_unpacked_copy_is_reused_unless_damaged(tmp_path, notices):
    np.savez_compressed(tmp_path / "a.npz", x=X, y=Y)
    read_dataset(tmp_path / "a.npz")
    notices.clear()
    read_dataset(tmp_path / "a.npz")
    assert not said(notices, "Unpacking")
    for copy in cache_folder().glob("arrays/*"):
        copy.write_bytes(copy.read_bytes()[:-8] + bytes(8))
    assert inputs(read_dataset(tmp_path / "a.npz")) == X.tolist()


@pytest.mark.usefixtures("all_large")
def test_damage_to_a_mapped_member_is_noticed(write):
    data = write("a.npz", {"x": np.arange(4000.0).reshape(4, -1), "y": Y}).read_bytes()
    with refused("CRC"):
        read_dataset(write("a.npz", data.replace(np.float64(3999).tobytes(), bytes(8))))


def test_an_archive_that_would_unpack_beyond_the_limit_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("nystrom.data.formats.npz.MAX_LOADED_BYTES", 2**20)
    np.savez_compressed(tmp_path / "a.npz", x=np.zeros((4, 2**18)), y=Y)
    with refused("would unpack to"):
        read_dataset(tmp_path / "a.npz")


def test_a_header_that_promises_a_huge_array_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (10**9, 10**3)})
    with refused("does not fit its shape"):
        read_dataset(tmp_path / "a.npz")


def test_the_fingerprint_follows_the_content(write):
    first, same, other = (
        read_dataset(write(f"{place}.npz", {"x": x, "y": Y})).splits["train"].rows
        for place, x in enumerate((X, X, X + 1))
    )
    assert first.fingerprint() == same.fingerprint() != other.fingerprint()
    assert first.subset(torch.tensor([1, 0])).fingerprint() != first.subset(torch.tensor([0, 1])).fingerprint()
