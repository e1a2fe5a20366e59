"""Backbones: raw inputs to features."""

from nystrom.backbones.base import Backbone, Identity
from nystrom.backbones.column_wise import ColumnWise
from nystrom.backbones.custom import Custom
from nystrom.backbones.defaults import default_backbone as default_backbone
from nystrom.backbones.images.classic import VGG19, LeNet
from nystrom.backbones.images.hugging_face import HuggingFace
from nystrom.backbones.images.timm import Timm
from nystrom.backbones.images.torchvision import Torchvision
from nystrom.backbones.images.trained import Trained
from nystrom.backbones.text import Text

__all__ = [
    "VGG19",
    "Backbone",
    "ColumnWise",
    "Custom",
    "HuggingFace",
    "Identity",
    "LeNet",
    "Text",
    "Timm",
    "Torchvision",
    "Trained",
]
