"""LIBSVM files: a label, then index:value pairs."""

from __future__ import annotations

import io
import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from nystrom.core.errors import InputError
from nystrom.core.memory import check_memory
from nystrom.core.messages import counted, quoted, reason, warn
from nystrom.data.formats.raw import RawSparse
from nystrom.data.targets.labels import Labels

if TYPE_CHECKING:
    from scipy.sparse import csr_matrix

MAX_INDEX = 2_000_000

_START = re.compile(rb"([+-]?[\d.][\d.,eE+-]*\s+)?(qid:\d+\s+)?-?\d+:[^\s:]+(\s|$)")
_MULTILABEL = re.compile(r"\d,\d")


def looks_like_libsvm(text: bytes) -> bool:
    """Whether most of the first lines that are more than a label start as LIBSVM lines do."""
    lines = [line for _, line in islice(_lines(text), 100) if len(line.split(None, 1)) > 1 or b":" in line]
    return 2 * sum(bool(_START.match(line)) for line in lines) > len(lines)


def read_libsvm(text: bytes, source: str) -> RawSparse:
    """Return the file's values and its labels as typed. A line that starts with a pair has no label."""
    labels, numbers = [], []
    pairs = io.BytesIO()
    for number, line in _lines(text):
        label = _label(line)
        labels.append(label.decode())
        numbers.append(number)
        # scikit-learn would turn the labels into floats, so it gets a dummy.
        pairs.write(b"0 %b\n" % line[len(label) :])
    pairs.seek(0)
    matrix = _parse(pairs, text, source)

    def where(row: int) -> str:
        return f"{source}, line {numbers[row]}"

    if (row := next((row for row, name in enumerate(labels) if _MULTILABEL.search(name)), None)) is not None:
        raise InputError(f"{where(row)}, starts with {quoted(labels[row])}. Give one label a line, without commas.")
    comments = [number for number, line in enumerate(io.BytesIO(text), 1) if line.lstrip().startswith(b"#")]
    indices = np.array(numbers, dtype=np.int64) - 1 - np.searchsorted(comments, numbers)
    return RawSparse(source, matrix, Labels.of_text(labels, where), indices)


def index_base(raw_splits: Sequence[RawSparse]) -> int:
    """Return 0 if any of the files uses index 0, and otherwise the format's usual 1."""
    return int(all(raw.matrix.indices.all() for raw in raw_splits))


def densify(raw: RawSparse, base: int, width: int, *, strict: bool) -> np.ndarray:
    """Return the rows at the given width. Further columns were all zero in training, unless ``strict``."""
    matrix = raw.matrix
    if base > index_base([raw]):
        raise InputError(f"{raw.source} uses index 0, but the training file counts from 1. Add 1 to its indices.")
    if beyond := int((matrix.indices >= base + width).sum()):
        found = f"{raw.source} has {counted(beyond, 'value')} beyond index {base + width - 1}, the last in training."
        if strict:
            raise InputError(f"{found} Give rows of the same width.")
        warn(f"{found} The model does not use them.")
    work = f"{raw.source}, as {len(raw):,} × {width:,} numbers,"
    check_memory(4 * len(raw) * width, work, "Use fewer rows, or reduce the columns first.")
    matrix = matrix[:, base : base + width]
    matrix.resize(len(raw), width)
    return matrix.toarray()


def _lines(text: bytes) -> Iterator[tuple[int, bytes]]:
    """Yield the number and content of each line that is more than a comment."""
    for number, line in enumerate(io.BytesIO(text), 1):
        if content := line.partition(b"#")[0].strip():
            yield number, content


def _label(line: bytes) -> bytes:
    first = line.split(None, 1)[0]
    return b"" if b":" in first else first


def _parse(pairs: io.BytesIO, text: bytes, source: str) -> csr_matrix:
    from sklearn.datasets import load_svmlight_file

    try:
        matrix = load_svmlight_file(pairs, dtype=np.float32, zero_based=True)[0]
        if matrix.shape[1] <= MAX_INDEX + 1 and np.isfinite(matrix.data).all():
            return matrix
        cause = "a value is too large for float32"
    except (ValueError, OverflowError) as error:
        cause = reason(error)
    for number, line in _lines(text):
        if fault := _describe_error(line[len(_label(line)) :].decode()):
            raise InputError(f"{source}, line {number}, has {fault}")
    raise InputError(f"Cannot read {source}: {cause}. Correct it.")


def _describe_error(line: str) -> str | None:
    """Return what is wrong with a line's pairs and how to mend it, which scikit-learn does not tell."""
    previous = -1
    for pair in line.split():
        left, _, right = pair.partition(":")
        if left == "qid":
            continue
        try:
            index, value = int(left), float(right)
        except ValueError:
            return f"{quoted(pair)}. Write each feature as index:value, with a decimal point."
        if not 0 <= index <= MAX_INDEX:
            return f"the index {quoted(index)}, outside the limit of 0 to {MAX_INDEX:,}. Renumber the features."
        if index <= previous:
            return f"the index {index} after {previous}. List each index once, in rising order."
        if not math.isfinite(value):
            return f"{quoted(pair)}. Replace NaN and infinity with finite numbers."
        previous = index
    return None
