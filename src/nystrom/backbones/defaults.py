"""The backbone for data whose owner names none."""

from nystrom.backbones.base import Backbone, Identity
from nystrom.backbones.images.classic import LeNet
from nystrom.backbones.images.hugging_face import HuggingFace
from nystrom.core.inputs import ImageFormat, InputSpec


def default_backbone(native: InputSpec | None) -> Backbone:
    """Return none for tables, a LeNet to train for small grey images, and frozen DINOv2 for other images."""
    if not isinstance(native, ImageFormat):
        return Identity()
    return LeNet() if native.channels == 1 and max(native.height, native.width) <= 32 else HuggingFace()
