"""The data sets that go by name."""

import os
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from filelock import FileLock

from nystrom.core.errors import InputError, check_choice
from nystrom.core.files import cache_folder
from nystrom.core.messages import notice, reason
from nystrom.data.dataset import Dataset
from nystrom.data.formats.idx import find_idx
from nystrom.data.formats.raw import SPLITS, RawArray, RawSplit
from nystrom.data.reading.assembly import read_dataset
from nystrom.data.schema import Schema
from nystrom.data.targets.labels import Labels
from nystrom.splitting.stratified import hold_out

_TORCHVISION = {
    "mnist": "MNIST",
    "fashion_mnist": "FashionMNIST",
    "svhn": "SVHN",
    "cifar10": "CIFAR10",
    "cifar100": "CIFAR100",
    "usps": "USPS",
}
NAMES = ("digits", *_TORCHVISION)


def read_named(name: str, root: str | os.PathLike[str] | None = None, *, schema: Schema | None = None) -> Dataset:
    """Return the train and test splits of a well-known set of images.

    Args:
        name: digits (bundled with scikit-learn), mnist, fashion_mnist, svhn, cifar10, cifar100 or usps.
        root: Where torchvision finds or downloads it, by default in the cache; or a folder of its IDX files.
        schema: A trained model's, whose image format and classes are then used.
    """
    check_choice("The data set's name", name, NAMES)
    folder = cache_folder() / "datasets" if root is None else Path(root).expanduser()
    raw_splits = _digits() if name == "digits" else _from_disk(name, folder) or _download(name, folder)
    return read_dataset(raw_splits, task="classification", schema=schema)


def _raw_images(name: str, images: np.ndarray, labels: np.ndarray) -> RawSplit:
    return RawArray(name, images, partial(Labels.of_array, labels, name))


def _digits() -> dict[str, RawSplit]:
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images / 16).astype(np.float32)
    train, test = (rows.numpy() for rows in hold_out(torch.from_numpy(digits.target), 0.2, seed=0))
    return {
        "train": _raw_images("digits", images[train], digits.target[train]),
        "test": _raw_images("digits", images[test], digits.target[test]),
    }


def _from_disk(name: str, folder: Path) -> dict[str, RawSplit] | None:
    if name in ("mnist", "fashion_mnist"):
        for path, needed in ((folder / _TORCHVISION[name] / "raw", 2), (folder, 1)):
            # An interrupted download leaves some of the files, and torchvision should fetch the others.
            if path.is_dir() and len(list(path.glob("*labels*"))) >= needed and (readers := find_idx(path)):
                return {split: readers[split]() for split in SPLITS if split in readers}
        return None
    try:
        return _from_torchvision(name, folder, download=False)
    except (RuntimeError, FileNotFoundError):
        return None
    except (OSError, EOFError, ValueError) as error:
        raise InputError(
            f"Cannot read {name} in {folder}: {reason(error)}. Delete its files to fetch them anew."
        ) from error


def _download(name: str, folder: Path) -> dict[str, RawSplit]:
    notice(f"Downloading {name} to {folder}.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f".{name}.lock"):
            return _from_torchvision(name, folder, download=True)
    except (RuntimeError, OSError, EOFError, ValueError) as error:
        raise InputError(
            f"{name} is not in {folder}, and downloading it failed: {reason(error)}. "
            "Check the connection, or copy the data set's files into that folder."
        ) from error


def _from_torchvision(name: str, folder: Path, *, download: bool) -> dict[str, RawSplit]:
    from torchvision import datasets

    raw_splits = {}
    for split in ("train", "test"):
        which: dict[str, Any] = {"split": split} if name == "svhn" else {"train": split == "train"}
        found = getattr(datasets, _TORCHVISION[name])(str(folder), download=download, **which)
        labels = np.asarray(found.labels if name == "svhn" else found.targets)
        if name.startswith("cifar"):
            labels = np.array(found.classes)[labels]
        # SVHN comes with the sample as its fastest axis, which would make every read a gather.
        raw_splits[split] = _raw_images(f"{name} ({split})", np.ascontiguousarray(np.asarray(found.data)), labels)
    return raw_splits
