"""The named data sets, on small files in their real formats."""

import bz2
import gzip
import hashlib
import pickle
import struct
from urllib.error import URLError

import numpy as np
import pytest
import torch
from scipy.io import savemat
from torchvision import datasets

from nystrom.core.files import cache_folder
from nystrom.data import read_dataset, read_named
from tests.data.checks import everything, labels, refused

PIXELS = np.random.default_rng(0).integers(256, size=(3, 3, 32, 32), dtype=np.uint8)
GREY = PIXELS[:, 0, :28, :28]


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    def fail(*args, **kwargs):
        raise URLError("no network")

    for module in (datasets.svhn, datasets.usps):
        monkeypatch.setattr(module, "download_url", fail)
    for module in (datasets.mnist, datasets.cifar):
        monkeypatch.setattr(module, "download_and_extract_archive", fail)


def md5(path):
    return hashlib.md5(path.read_bytes()).hexdigest()


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def write_idx(write, folder, ending="", pack=bytes):
    for prefix in ("train", "t10k"):
        write(f"{folder}/{prefix}-images-idx3-ubyte{ending}", pack(idx(GREY)))
        write(f"{folder}/{prefix}-labels-idx1-ubyte{ending}", pack(idx(np.uint8([7, 0, 7]))))


def assert_holds(dataset, pixels, expected):
    assert (dataset.schema.kind, list(dataset.splits)) == ("images", ["train", "test"])
    for name, split in dataset.splits.items():
        assert torch.equal(everything(split.rows), torch.tensor(pixels) / 255)
        assert labels(dataset, name) == expected


def test_digits_have_a_fixed_stratified_test_split():
    dataset = read_named("digits")
    train, test = dataset.splits["train"], dataset.splits["test"]
    assert (dataset.schema.shape, dataset.schema.classes) == ((1, 8, 8), list(range(10)))
    assert (len(train.rows), len(test.rows), everything(train.rows).max()) == (1438, 359, 1)
    assert set(test.targets.bincount().tolist()) <= {35, 36, 37}
    assert read_named("digits", schema=dataset.schema).splits["test"].rows.fingerprint() == test.rows.fingerprint()


@pytest.mark.parametrize(("name", "folder"), [("mnist", "MNIST"), ("fashion_mnist", "FashionMNIST")])
def test_idx_files_as_torchvision_keeps_them(write, name, folder):
    write_idx(write, cache_folder() / "datasets" / folder / "raw")
    assert_holds(read_named(name), GREY[:, None], [7, 0, 7])


def test_a_plain_folder_of_idx_files(write, tmp_path):
    write_idx(write, ".", ".gz", gzip.compress)
    assert_holds(read_named("mnist", tmp_path), GREY[:, None], [7, 0, 7])
    assert_holds(read_dataset(tmp_path), GREY[:, None], [7, 0, 7])
    write("train-images-idx3-ubyte", idx(GREY)[:-1])
    with refused("train-images-idx3-ubyte is damaged"):
        read_dataset(tmp_path)


def test_svhn(tmp_path, monkeypatch):
    for split in ("train", "test"):
        path = tmp_path / f"{split}_32x32.mat"
        savemat(path, {"X": PIXELS.transpose(2, 3, 1, 0), "y": np.uint8([[10], [1], [9]])})
        monkeypatch.setitem(datasets.SVHN.split_list, split, ["", path.name, md5(path)])
    assert_holds(read_named("svhn", tmp_path), PIXELS, [0, 1, 9])


@pytest.mark.parametrize(("name", "key"), [("cifar10", "labels"), ("cifar100", "fine_labels")])
def test_cifar_is_read_only_with_the_right_checksums(write, tmp_path, monkeypatch, name, key):
    cls = getattr(datasets, name.upper())
    batch = pickle.dumps({"data": PIXELS.reshape(3, -1), key: [1, 0, 1]})
    files = {kind: getattr(cls, kind)[0][0] for kind in ("train_list", "test_list")}
    paths = {kind: write(f"{cls.base_folder}/{file}", batch) for kind, file in files.items()}
    meta = write(f"{cls.base_folder}/{cls.meta['filename']}", pickle.dumps({cls.meta["key"]: ["ant", "bee"]}))
    with refused("downloading it failed"):
        read_named(name, tmp_path)
    for kind, path in paths.items():
        monkeypatch.setattr(cls, kind, [[path.name, md5(path)]])
    monkeypatch.setitem(cls.meta, "md5", md5(meta))
    assert_holds(read_named(name, tmp_path), PIXELS, ["bee", "ant", "bee"])


def test_usps(write, tmp_path):
    bits = GREY[:, :16, :16] > 127
    lines = [
        f"{label} " + " ".join(f"{place}:{2 * bit - 1}" for place, bit in enumerate(image.ravel().tolist(), 1))
        for label, image in zip((1, 10, 1), bits, strict=True)
    ]
    for name in ("usps.bz2", "usps.t.bz2"):
        write(name, bz2.compress("\n".join(lines).encode()))
    assert_holds(read_named("usps", tmp_path), 255 * bits[:, None], [0, 9, 0])


@pytest.mark.parametrize("name", ["mnist", "svhn", "usps"])
def test_a_failed_download_says_what_to_do(name):
    with refused(f"{name} is not in .*copy"):
        read_named(name)


def test_a_misspelt_name():
    with refused("Did you mean 'cifar10'"):
        read_named("cifar-10")
