"""The backbone for data whose owner names none."""

from nystrom.backbones.base import Backbone, Identity
from nystrom.backbones.classic import LeNet
from nystrom.backbones.pretrained import HuggingFace
from nystrom.core.images import ImageFormat


def default_backbone(native: ImageFormat | None) -> Backbone:
    """Return none for tables, a LeNet to train for small grey images, and frozen DINOv2 for other images."""
    if native is None:
        return Identity()
    return LeNet() if native.channels == 1 and max(native.height, native.width) <= 32 else HuggingFace()
