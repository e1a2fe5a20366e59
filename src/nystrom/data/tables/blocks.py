"""Telling free text and paths to images from categories, ids and names."""

import re
import statistics
from pathlib import PurePath

from nystrom.core.errors import InputError
from nystrom.core.inputs import Block, TextFormat
from nystrom.core.messages import quoted, warn
from nystrom.data.rows.images import SUFFIXES, find_images, typical_format
from nystrom.data.tables.ids import FEW_DISTINCT
from nystrom.data.tables.table import Table

SAMPLED_CELLS = 200
#: Free text has this many words on average; in capitals, which hide whether it is names, this many.
LEAST_WORDS, LEAST_CAPITAL_WORDS = 3, 5
#: Names and addresses have a larger share of capitalised words.
MOST_CAPITALISED = 0.7

_TEXT_NAME = re.compile(
    r"(?i)(.*[ _.-])?(text|sentence|review|comment|description|message|body|content|note|remark|summary|question|query"
    r"|tweet|headline|subject|utterance|feedback)s?"
)
# Chinese, Japanese and Thai have no spaces, and about two characters a word.
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{_UNSPACED}]{{1,2}}|(?<!\S)\W*[^\W\d_{_UNSPACED}][^\s{_UNSPACED}]*")


def guess_block(table: Table, index: int) -> Block | None:
    """Return the block that a column of words is, if any."""
    cells = [cell for cell in table.texts(index) if cell]
    sample = cells[:: max(1, len(cells) // SAMPLED_CELLS)]
    if sample and all(PurePath(cell).suffix.lower() in SUFFIXES for cell in sample):
        if any((table.folder / cell).is_file() for cell in sample):
            return make_block(table, index, "image")
        warn(f"Column {quoted(table.names[index])} names images, but {table.folder} does not have {quoted(sample[0])}.")
    distinct = len(set(cells))
    varied = distinct > 1 and (distinct > 0.8 * len(cells) or distinct > max(FEW_DISTINCT, len(cells) / 4))
    return make_block(table, index, "text") if varied and _is_prose(table.names[index], sample) else None


def make_block(table: Table, index: int, kind: str) -> Block:
    name = table.names[index]
    if kind == "text":
        return Block(name, TextFormat())
    if not (paths := [cell for cell in table.texts(index) if cell]):
        raise InputError(
            f"--data.kinds makes {quoted(name)} images, but the column is empty. Fill it, or leave it out."
        )
    return Block(name, typical_format(find_images(paths, table.folder, table.images.get(index, {}))))


def is_text_name(name: str) -> bool:
    return bool(_TEXT_NAME.fullmatch(name))


def mean_words(cells: list[str]) -> float:
    return statistics.fmean(len(_WORD.findall(cell)) for cell in cells) if cells else 0.0


def _is_prose(name: str, cells: list[str]) -> bool:
    words, length = [word for cell in cells for word in _WORD.findall(cell)], mean_words(cells)
    if is_text_name(name):
        return length >= 1
    if length < LEAST_WORDS:
        return False
    if statistics.fmean(word.isupper() for word in words) > MOST_CAPITALISED:
        return length >= LEAST_CAPITAL_WORDS
    return statistics.fmean(word != word.lower() for word in words) <= MOST_CAPITALISED
