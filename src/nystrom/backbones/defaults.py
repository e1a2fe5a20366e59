"""The backbone for data whose owner names none."""

from torch import nn

from nystrom.backbones.base import Backbone, Identity
from nystrom.backbones.column_wise import ColumnWise
from nystrom.backbones.images.base import ImageBackbone
from nystrom.backbones.images.classic import LeNet
from nystrom.backbones.images.hugging_face import HuggingFace
from nystrom.backbones.text import Text
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat, InputSpec, MixedFormat


def default_backbone(native: InputSpec | None) -> Backbone:
    """Return none for numbers, a LeNet to train for small grey images, and else frozen DINOv2 and MiniLM."""
    if isinstance(native, MixedFormat):
        return backbone_for(None, native)
    if not isinstance(native, ImageFormat):
        return Identity()
    return LeNet() if native.channels == 1 and max(native.height, native.width) <= 32 else HuggingFace()


def reads_blocks(given: nn.Module | None) -> bool:
    """Whether a table's texts and images can be inputs under the backbone that the user named."""
    return isinstance(given, Text | ImageBackbone | ColumnWise | None)


def backbone_for(given: Backbone | None, native: InputSpec) -> Backbone:
    """Return the user's backbone or the default. In a table, it encodes the columns of its own kind."""
    if not isinstance(native, MixedFormat) or isinstance(given, ColumnWise):
        return given or default_backbone(native)
    kinds, own = [block.kind for block in native.blocks], "text" if isinstance(given, Text) else "image"
    if given and own not in kinds:
        raise InputError(f"{type(given).__name__} takes {own}s, but the table has none. Leave the backbone out.")
    text = given if isinstance(given, Text) else Text()
    image = given if given and own == "image" else HuggingFace()
    return ColumnWise(kinds, text if "text" in kinds else None, image if "image" in kinds else None)
