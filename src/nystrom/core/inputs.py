"""Input specs: what one row of a model's input is."""

import math
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class NumberFormat:
    """Rows of float32 numbers."""

    shape: tuple[int, ...]


@dataclass(frozen=True)
class ImageFormat:
    """Images as float32 in [0, 1], of shape (channels, height, width); other sizes are resized bicubically."""

    channels: int
    height: int
    width: int

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width


#: What fills a row of token ids after the end of its text.
PADDING = -1


@dataclass(frozen=True)
class TextFormat:
    """Texts as rows of ``length`` token ids in float32, filled up with ``PADDING``. A backbone settles the fields.

    Attributes:
        tokenizer: The JSON from which the ``tokenizers`` library builds it.
        prompt: What is put before every text.
        lowercase: Whether texts are lowered first.
    """

    tokenizer: str = field(default="", repr=False)
    length: int = 0
    prompt: str = ""
    lowercase: bool = False

    @property
    def shape(self) -> tuple[int]:
        return (self.length,)


@dataclass(frozen=True)
class Block:
    """A table's column of texts or of images. Its inputs follow those of the plain columns, flattened."""

    name: str
    format: TextFormat | ImageFormat

    @property
    def kind(self) -> Literal["text", "image"]:
        return "text" if isinstance(self.format, TextFormat) else "image"

    @property
    def width(self) -> int:
        return math.prod(self.format.shape)


@dataclass(frozen=True)
class MixedFormat:
    """Rows of a table that has blocks."""

    blocks: tuple[Block, ...]


InputSpec = NumberFormat | ImageFormat | TextFormat | MixedFormat


#: The factor on a category's index among features. It keeps the index exact, and out of every distance between rows.
INDEX_SCALE = 2.0**-40
#: Beside the index, a category that has this share of the rows keeps its indicator.
COMMON_SHARE = 0.01


def least_common_count(rows: float) -> float:
    """Return the count from which a category keeps its indicator."""
    return max(2, COMMON_SHARE * rows)


@dataclass(frozen=True)
class Field:
    """One number in a row of a table's input tensor.

    Attributes:
        column: The index of the table's column that it comes from.
        role: A "quantity"; a "time", which is a quantity without a natural zero; a "cycle", which lies in [0, 1] and
            is empty only together with an earlier field; the "code" of a category; an "exposure"; or "ignored".
        n_categories: How many codes there are.
    """

    column: int
    role: Literal["quantity", "time", "cycle", "code", "exposure", "ignored"] = "quantity"
    n_categories: int = 0
