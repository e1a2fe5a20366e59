"""Finding the splits under a path, and the reader for each."""

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from nystrom.core.errors import InputError
from nystrom.core.files import existing_data
from nystrom.core.messages import listed, reason, warn
from nystrom.data.formats import json_lines
from nystrom.data.formats.delimited import read_delimited, read_delimited_parts
from nystrom.data.formats.folders import (
    entries,
    is_image,
    is_text_file,
    read_image_folder,
    read_text_folder,
    read_texts,
    walk,
)
from nystrom.data.formats.idx import find_idx
from nystrom.data.formats.libsvm import looks_like_libsvm, read_libsvm
from nystrom.data.formats.npz import find_arrays
from nystrom.data.formats.parquet import PARQUET_SUFFIXES, find_parts, read_parquet, read_parquet_parts
from nystrom.data.formats.raw import RawImages, RawSplit, SplitReaders, split_named
from nystrom.data.formats.streams import read_lines_in_blocks, read_text, suffix
from nystrom.data.formats.surveys import without_survey_headers
from nystrom.data.formats.workbook import read_workbook
from nystrom.data.tables.table import TEXT_COLUMN, Table

_LIBSVM = (".libsvm", ".svm", ".svmlight")
_DELIMITED = (".csv", ".tsv")
_DATA = (*_LIBSVM, *_DELIMITED, *json_lines.SUFFIXES, ".txt", ".npz", *PARQUET_SUFFIXES, ".xlsx", ".xlsm")
_HEADER = re.compile(rf'(?i)(.*[\t;,|])?"?{TEXT_COLUMN}"?([\t;,|].*)?\r?\n'.encode())
_KINDS = (
    "a table (CSV, TSV, Parquet, .xlsx, JSON Lines, LIBSVM), an .npz, or a folder of class folders, IDX files or splits"
)
_TEXT_FIX = f"Give --data.path {_KINDS}, with any text in UTF-8."
#: Of a folder's splits, the first of these is predicted.
PREDICTED_SPLITS = ("test", "unlabeled", "val", "train")
#: The size of a part of delimited text, and of Parquet.
PART_BYTES, PART_CELLS = 2**22, 2**19


def find_splits(path: str | os.PathLike[str], expected: Sequence[str]) -> SplitReaders:
    """Return a reader for each split at ``path``. ``expected`` are names that a table's header may have."""
    if not os.fspath(path):
        raise InputError(f"--data.path is empty. Give {_KINDS}.")
    try:
        path = existing_data(path)
        if not path.is_dir():
            return _find_plain(path, path.parent, expected)
        if splits := _split_entries(path):
            has_texts = any(entry.is_dir() and _holds_texts(entry, ()) for entry in splits.values())
            expected = [*expected, TEXT_COLUMN] if has_texts else expected
            return {name: partial(_read_split, entry, name, path, expected) for name, entry in splits.items()}
        return _find_plain(path, path, expected)
    except OSError as error:
        raise InputError(f"Cannot read {error.filename or path}: {reason(error)}. Check --data.path.") from error


def read_in_parts(path: str | os.PathLike[str], expected: Sequence[str]) -> Iterator[Table] | None:
    """Return the table to predict a part at a time, or None if it is neither delimited text nor Parquet."""
    path = existing_data(path)
    with suppress(OSError):  # Reading it whole reports that.
        if path.is_dir() and (splits := _split_entries(path)):
            path = next(splits[name] for name in PREDICTED_SPLITS if name in splits)
        if path.is_file() and suffix(path) in _DELIMITED:
            return read_delimited_parts(read_lines_in_blocks(path, PART_BYTES, _TEXT_FIX), str(path), expected)
        if _is_parquet_folder(path) if path.is_dir() else suffix(path) in PARQUET_SUFFIXES:
            return read_parquet_parts(path, expected, PART_CELLS)
    return None


def _is_parquet_folder(folder: Path) -> bool:
    return bool(table_parts(folder)) and not any(map(is_image, walk(folder)))


def table_parts(folder: Path) -> list[Path]:
    """Return the parts of the one Parquet table that a folder is, or none if it holds other data or a single file."""
    parts, files = find_parts(folder), _data_files(folder)
    lone_file = len(parts) == 1 and parts == files
    named_as_split = any(split_named(file.stem) for file in files)
    return [] if lone_file or named_as_split or not set(files) <= set(parts) else parts


def _data_files(folder: Path) -> list[Path]:
    return [entry for entry in entries(folder) if _is_file_like(entry) and suffix(entry) in _DATA]


def _is_file_like(entry: Path) -> bool:
    """Whether an entry is a file, or a folder of parts that is named like one."""
    return not entry.is_dir() or (suffix(entry) in PARQUET_SUFFIXES and "=" not in entry.name)


def _is_item(path: Path) -> bool:
    return is_image(path) or is_text_file(path)


def _split_entries(folder: Path) -> dict[str, Path]:
    """Return the entries that are called train, val, test or unlabeled, unless those are just the names of classes."""
    named: list[Path] = []
    others: list[Path] = []
    for entry in entries(folder):
        if not _is_file_like(entry):
            (named if split_named(entry.name) else others).append(entry)
        elif split_named(entry.name.partition(".")[0]) and not is_image(entry):
            named.append(entry)
        elif suffix(entry) in _DATA:
            others.append(entry)
    flat = named and all(entry.is_dir() and any(map(_is_item, entries(entry))) for entry in named)
    holds_table = any(entry.is_dir() and len(_data_files(entry)) == 1 == len(entries(entry)) for entry in named)
    if not named or (
        flat and not holds_table and any(each.is_dir() and any(map(_is_item, walk(each))) for each in others)
    ):
        return {}
    splits: dict[str, Path] = {}
    for entry in named:
        name = split_named(entry.name.partition(".")[0])
        assert name is not None
        if splits.setdefault(name, entry) != entry:
            raise InputError(f"Both {splits[name]} and {entry.name} could be the {name} split. Move one away.")
    if others:
        warn(f"In {folder}, only train, val, test and unlabeled are read, not {listed(e.name for e in others)}.")
    return splits


def _read_split(entry: Path, name: str, root: Path, expected: Sequence[str]) -> RawSplit:
    if entry.is_dir() and not any(walk(entry)):
        return RawImages(str(entry), root, [], None)
    readers = _find_plain(entry, root, expected)
    if len(readers) > 1 and name not in readers:
        raise InputError(f"{entry} has splits of its own, and none is {name}. Give it as --data.path itself.")
    return readers.get(name, next(iter(readers.values())))()


def _find_plain(path: Path, root: Path, expected: Sequence[str]) -> SplitReaders:
    """Return the readers for a file, or for a folder that is not one of splits."""
    if not path.is_dir():
        return find_arrays(path) if suffix(path) == ".npz" else {"train": partial(_read_file, path, root, expected)}
    if readers := find_idx(path):
        return readers
    if any(map(is_image, walk(path))):
        return {"train": partial(read_image_folder, path, root)}
    if table_parts(path):
        return {"train": partial(read_parquet, path, expected)}
    if _holds_texts(path, expected):
        return {"train": partial(read_text_folder, path, root)}
    files = _data_files(path)
    if len(files) == 1:
        return _find_plain(files[0], root, expected)
    if files:
        raise InputError(
            f"{path} holds several data files: {listed(file.name for file in files)}. "
            "Give --data.path one of them, or call them train, val and test."
        )
    raise InputError(f"{path} holds no images or data files. Give --data.path {_KINDS}.")


def _holds_texts(folder: Path, expected: Sequence[str]) -> bool:
    """One text file is a table, unless texts are expected or it lies beside several class folders."""
    files = _data_files(folder)
    if not all(map(is_text_file, files)):
        return False
    classes = sum(entry.is_dir() and any(map(is_text_file, walk(entry))) for entry in entries(folder))
    return (classes > 1 or TEXT_COLUMN in expected) if len(files) == 1 else bool(files or classes)


def _read_file(path: Path, root: Path, expected: Sequence[str]) -> RawSplit:
    kind = suffix(path)
    if is_image(path):
        return RawImages(str(path), root.absolute(), [path.relative_to(root).as_posix()], None)
    if kind in PARQUET_SUFFIXES:
        return read_parquet(path, expected)
    if kind in (".xlsx", ".xlsm"):
        return without_survey_headers(read_workbook(path, expected))
    text = read_text(path, _TEXT_FIX)
    # A model of texts takes a text file whole, unless that starts with a header.
    if is_text_file(path) and TEXT_COLUMN in expected and not _HEADER.match(text):
        return read_texts(path, root, [path.relative_to(root).as_posix()], [""])
    if kind in json_lines.SUFFIXES:
        return json_lines.read_json_lines(text, str(path))
    # A .json file is read only when it is named, since in a folder it usually describes the data beside it.
    if kind == ".json":
        return json_lines.read_json(text, str(path))
    if kind in _LIBSVM or (kind not in _DELIMITED and looks_like_libsvm(text)):
        return read_libsvm(text, str(path))
    return read_delimited(text, str(path), expected)
