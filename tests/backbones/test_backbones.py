import pytest
import torch

from nystrom.backbones import VGG19, HuggingFace, Identity, LeNet, default_backbone
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat

COLOUR = ImageFormat(3, 32, 32)


def features(backbone):
    return backbone.eval()(torch.rand(2, *backbone.image_format.shape, generator=torch.Generator().manual_seed(0)))


@pytest.mark.parametrize(
    ("backbone", "shape"),
    [
        (LeNet(), (16, 4, 4)),
        (LeNet(layer="pool1"), (6, 12, 12)),
        (VGG19(), (512, 1, 1)),
        (VGG19(layer="pool4", pool=True), (512,)),
    ],
)
def test_the_cut_decides_the_features(backbone, shape):
    assert features(backbone.initialize(COLOUR)).shape == (2, *shape)


def test_a_frozen_backbone_keeps_its_batch_norm():
    backbone = VGG19(trainable=False, layer="pool1").initialize(COLOUR).train()
    backbone(torch.rand(4, 3, 32, 32))
    assert not backbone.body.norm1_1.running_mean.any()
    assert not any(parameter.requires_grad for parameter in backbone.parameters())


def test_defaults_follow_the_data():
    kinds = [
        type(default_backbone(native)) for native in (None, ImageFormat(1, 28, 28), COLOUR, ImageFormat(1, 99, 99))
    ]
    assert kinds == [Identity, LeNet, HuggingFace, HuggingFace]


def test_a_wrong_layer_is_refused():
    with pytest.raises(InputError, match="Did you mean 'pool2'"):
        LeNet(layer="pol2").initialize(COLOUR)
