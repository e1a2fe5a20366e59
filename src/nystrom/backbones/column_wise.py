"""A backbone for each of a table's columns of texts and images."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import torch
from torch import Tensor

from nystrom.backbones.base import Backbone
from nystrom.backbones.text import Text
from nystrom.core.errors import InputError
from nystrom.core.inputs import Block, ImageFormat, InputSpec, MixedFormat, TextFormat

#: The length of a block's features. Under a kernel that learns no weights, it then counts as a few numbers would.
BLOCK_LENGTH = 3.0


class ColumnWise(Backbone):
    """Passes a table's plain features on, and after them each block's features at one length. ``fit`` builds it.

    Args:
        kinds: "text" or "image" for each block, in order.
        text: Encodes every column of texts.
        image: Encodes every column of images.
    """

    #: How many features each block gives.
    widths: Tensor
    #: Filled once fine-tuning is over, after which the backbone stays frozen.
    tuned: Tensor
    pretrained = True
    input_kinds = (MixedFormat,)

    def __init__(self, kinds: Sequence[str], text: Text | None = None, image: Backbone | None = None) -> None:
        super().__init__()
        self.kinds, self.text, self.image = list(kinds), text, image
        self.trainable = any(part.trainable for part in self.parts)
        self.slot("widths")
        self.slot("tuned")

    @property
    def parts(self) -> list[Backbone]:
        """The backbone of each block."""
        return [getattr(self, kind) for kind in self.kinds]

    @property
    def formats(self) -> list[TextFormat | ImageFormat]:
        return [part.text_format if isinstance(part, Text) else part.image_format for part in self.parts]  # type: ignore[misc]

    def initialize(self, native: InputSpec | None) -> Self:
        if not isinstance(native, MixedFormat) or [block.kind for block in native.blocks] != self.kinds:
            raise InputError(f"The backbone takes columns of {self.kinds}, but the data has others. Leave it out.")
        for part, block in zip(self.parts, native.blocks, strict=True):
            part.initialize_for(block.format)
        with torch.no_grad():
            blanks = zip(self.eval().parts, self.formats, strict=True)
            widths = [part(self.widths.new_zeros(1, *form.shape).float()).numel() for part, form in blanks]
        self.fill("widths", torch.tensor(widths, device=self.widths.device))
        return self

    def blocks_for(self, blocks: Sequence[Block]) -> list[Block]:
        return [replace(block, format=form) for block, form in zip(blocks, self.formats, strict=True)]

    @property
    def tunes_first(self) -> bool:
        return self.trainable

    @property
    def untouched(self) -> bool:
        return not (self.trainable or self.tuned.numel())

    def end_tuning(self) -> None:
        self.fill("tuned", self.widths.new_ones(1))
        self.freeze()

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)
        if self.tuned.numel():
            self.freeze()

    @staticmethod
    def at_length(features: Tensor) -> Tensor:
        return BLOCK_LENGTH * torch.nn.functional.normalize(features.flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        shapes = [form.shape for form in self.formats]
        # A lone text may come in fewer tokens than a whole row has, which an exported file then saves time by.
        if self.kinds == ["text"] and x.shape[1] <= shapes[0][0]:
            return self.at_length(self.parts[0](x))
        sizes = [math.prod(shape) for shape in shapes]
        plain, *blocks = x.split([x.shape[1] - sum(sizes), *sizes], 1)
        inputs = zip(self.parts, blocks, shapes, strict=True)
        features = [self.at_length(part(block.unflatten(1, shape))) for part, block, shape in inputs]
        return torch.cat([plain, *features], 1)
