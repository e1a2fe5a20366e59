"""Folders of images or of text files, with one subfolder per class."""

import os
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from nystrom.core.errors import InputError
from nystrom.core.messages import counted, listed, reason, warn
from nystrom.core.text import decode_text
from nystrom.data.formats.raw import RawImages, split_named
from nystrom.data.formats.streams import read_bytes
from nystrom.data.rows.images import SUFFIXES
from nystrom.data.tables.table import TEXT_COLUMN, Table
from nystrom.data.targets.labels import Labels

_SYSTEM_FILES = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini", "@eadir", "$recycle.bin", "icon\r"}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.is_dir()


def entries(folder: Path) -> list[Path]:
    """Return what is in a folder, in order, without hidden entries and what operating systems leave behind."""
    try:
        found = [entry for entry in folder.iterdir() if not entry.name.startswith((".", "~$"))]
    except OSError as error:
        raise InputError(f"Cannot list {folder}: {reason(error)}. Check its permissions.") from error
    return sorted((entry for entry in found if entry.name.lower() not in _SYSTEM_FILES), key=lambda entry: entry.name)


def walk(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """Yield the files at any depth, following links unless they lead back up."""
    real = folder.resolve()
    if real in above:
        return
    for entry in entries(folder):
        if entry.is_dir():
            yield from walk(entry, above | {real})
        else:
            yield entry


def is_text_file(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def read_image_folder(folder: Path, root: Path) -> RawImages:
    """Return the images under ``folder``, each labelled with the subfolder that it is in, if any."""
    names, labels = _list_files(folder, root, SUFFIXES, "image")
    found = Labels.of_text(labels, lambda row: str(root / names[row]), "classes")
    return RawImages(str(folder), root.absolute(), names, found)


def read_text_folder(folder: Path, root: Path) -> Table:
    """Return the same for text files, as a table of their texts and labels."""
    return read_texts(folder, root, *_list_files(folder, root, {".txt"}, "text"))


def read_texts(source: Path, root: Path, names: list[str], labels: list[str]) -> Table:
    texts = [" ".join(decode_text(read_bytes(root / name), str(root / name)).split()) for name in names]
    columns = pa.array(texts, pa.large_string()), pa.array(labels, pa.large_string()).dictionary_encode()
    return replace(Table.of(str(source), [TEXT_COLUMN, "label"], columns, np.arange(len(names))), row_names=names)


def _list_files(folder: Path, root: Path, suffixes: Collection[str], kind: str) -> tuple[list[str], list[str]]:
    """Return the files' paths from ``root``, and their classes."""
    names, labels, skipped = [], [], []
    root_depth, depth = len(root.parts), len(folder.parts)
    for path in walk(folder):
        name = "/".join(path.parts[root_depth:])
        if path.suffix.lower() in suffixes:
            names.append(name)
            labels.append(_class_name(path.parts[depth]) if len(path.parts) > depth + 1 else "")
        else:
            skipped.append(name)
    if skipped:
        warn(f"{folder}: skipped {counted(len(skipped), 'file')} of no known {kind} type: {listed(skipped)}.")
    known = set(labels)
    classes = [_class_name(entry.name) for entry in entries(folder) if entry.is_dir()]
    if bare := [name for name in classes if name and name not in known]:
        warn(f"{folder}: there are no {kind}s in {listed(bare)}.")
    return names, labels


def _class_name(folder_name: str) -> str:
    if split_named(folder_name) == "unlabeled":
        return ""
    # Through bytes, so that the name does not depend on the locale.
    return os.fsencode(folder_name).decode(errors="backslashreplace")
