"""A row as people know it: its pictures, its texts and its cells."""

import base64
import io
from dataclasses import dataclass
from itertools import islice

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from nystrom.core.inputs import ImageFormat
from nystrom.data import Rows, Schema

SHOWN_CHARACTERS, SHOWN_CELLS = 2000, 20


@dataclass(frozen=True)
class Preview:
    """``pictures`` are JPEG files in base64."""

    pictures: list[str]
    texts: list[str]
    cells: dict[str, str]


def preview(rows: Rows, place: int, schema: Schema, side: int) -> Preview:
    """Return one of the rows, with pictures of ``side`` pixels."""
    first, small = torch.tensor([0]), ImageFormat(3, side, side)
    row = rows.subset(torch.tensor([place]))
    if schema.image:
        return Preview([_jpeg(row.with_image_format(small)[first][0])], [], {})
    plain, *parts = row.blocks()
    blocks = list(zip(schema.blocks, parts, strict=True))
    pictures = [_jpeg(part.with_image_format(small)[first][0]) for block, part in blocks if block.kind == "image"]
    texts = [part.typed()[0][:SHOWN_CHARACTERS] for block, part in blocks if block.kind == "text"]
    cells = describe_cells(plain[first][0], schema)
    return Preview(pictures, texts, dict(islice(cells.items(), SHOWN_CELLS)))


def describe_cells(values: Tensor, schema: Schema) -> dict[str, str]:
    """Return the cells that one row's inputs stand for, by their columns' names."""
    cells, start = {}, 0
    for column in schema.columns if schema.has_column_stage else ():
        value, start = float(values[start]), start + column.width
        cells[column.name] = "" if value != value else column.describe(value) or _as_typed(value)
    return cells


def _as_typed(value: float) -> str:
    """Return the fewest digits that give this float32."""
    if 1e-6 < abs(value) < 1e12:
        return np.format_float_positional(np.float32(value), trim="-")
    return f"{value:.7g}"


def _jpeg(image: Tensor) -> str:
    file = io.BytesIO()
    Image.fromarray((255 * image).round().byte().permute(1, 2, 0).numpy()).save(file, "JPEG", quality=85)
    return base64.b64encode(file.getvalue()).decode()
