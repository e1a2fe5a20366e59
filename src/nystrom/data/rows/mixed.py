"""The rows of a table that has texts or images beside its plain columns."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from torch import Tensor

from nystrom.core.errors import InputError
from nystrom.core.inputs import Block, ImageFormat, TextFormat
from nystrom.core.messages import counted, listed, notice, quoted, warn
from nystrom.core.sources import SideBySide, Source, Stacked
from nystrom.data.rows.base import Rows, digest
from nystrom.data.rows.images import ImageRows
from nystrom.data.rows.texts import TextRows
from nystrom.data.tables.table import TEXT_COLUMN, Table

NOTED_UNKNOWN_SHARE = 0.05
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


@dataclass(frozen=True, eq=False)
class MixedRows(Rows):
    """The ``plain`` columns, which may be none and which hold the ids, and the ``parts`` of the blocks after them."""

    plain: Rows
    parts: Sequence[Rows]

    def __len__(self) -> int:
        return len(self.plain)

    def __getitem__(self, index: Tensor) -> Tensor:
        return SideBySide(self.blocks())[index]

    @property
    def ids(self) -> Sequence[str]:
        return self.plain.ids

    @property
    def numbered(self) -> bool:
        return self.plain.numbered

    def subset(self, index: Tensor) -> Rows:
        return MixedRows(self.plain.subset(index), [part.subset(index) for part in self.parts])

    def named(self, names: Sequence[str]) -> Rows:
        return replace(self, plain=self.plain.named(names))

    def blocks(self) -> Sequence[Rows]:
        return [self.plain, *self.parts]

    def with_blocks(self, blocks: Sequence[Block]) -> Rows:
        return replace(self, parts=list(map(_in_format, self.parts, blocks)))

    def row_keys(self) -> list[bytes]:
        return [digest(*keys) for keys in zip(*(part.row_keys() for part in self.blocks()), strict=True)]

    def _contents(self) -> Iterator[bytes]:
        return (part.fingerprint().encode() for part in self.blocks())


def _in_format(rows: Rows, block: Block) -> Rows:
    if not isinstance(block.format, TextFormat):
        return rows.with_image_format(block.format)
    assert isinstance(rows, TextRows)
    rows = replace(rows, format=block.format)
    if block.format.tokenizer:
        texts = f"Of {counted(len(rows), 'text')} in {quoted(block.name)}"
        if empty := sum(not text.strip() for text in rows.texts):
            notice(f"{texts}, {empty:,} are empty, and tell nothing.")
        if cut := rows.count_cut():
            warn(f"{texts}, {cut:,} are cut to {block.width} tokens.")
        if (share := rows.unknown_share()) >= NOTED_UNKNOWN_SHARE:
            warn(
                f"{texts}, about {share:.0%} are mostly unknown tokens to the encoder. For other languages, fit with "
                f"--config backbone/text --model.backbone.name {MULTILINGUAL_ENCODER}."
            )
    return rows


def read_blocks(table: Table, plain: Rows, blocks: Sequence[Block]) -> Rows:
    """Return a table's rows, given those of its plain columns. Images are named from the table's own folder."""
    parts: list[Rows] = []
    for block in blocks:
        index = table.find(block.name)
        if index is None and len(blocks) == 1 and table.row_names is not None:
            index = table.find(TEXT_COLUMN)
        if index is None:
            raise InputError(
                f"{table.source} lacks the {block.kind} column {quoted(block.name)} of the training table. "
                f"It has {listed(table.names)}. Add or rename a column to match."
            )
        if isinstance(block.format, ImageFormat):
            parts.append(ImageRows(table.folder, table.texts(index), block.format, table.images.get(index, {})))
        elif index in table.images:
            raise InputError(f"{table.source} has images in {quoted(block.name)}, but the model reads texts there.")
        else:
            parts.append(TextRows(table.texts(index), block.format))
    return MixedRows(plain, parts).with_blocks(blocks)


def plain_columns(source: Source) -> Source:
    """Return a source of rows without their blocks, which are slow to read."""
    if isinstance(source, Stacked):
        return Stacked(list(map(plain_columns, source.sources)))
    return source.blocks()[0] if isinstance(source, Rows) else source
