"""The two networks of Giffon et al., trained from scratch."""

from collections import OrderedDict

from torch import nn

from nystrom.backbones.blueprints import Blueprint
from nystrom.backbones.images.base import ImageBackbone
from nystrom.core.inputs import ImageFormat


class ScratchBackbone(ImageBackbone):
    """A network with random starting weights, for square images with the data's own channels."""

    size: int

    def __init__(self, trainable: bool = True, layer: str | None = None, pool: bool = False) -> None:
        super().__init__(trainable, layer, pool)

    def fetch(self, native: ImageFormat) -> tuple[nn.Module, Blueprint]:
        blueprint = {"shape": [native.channels, self.size, self.size], "mean": [0.5], "std": [0.25]}
        return self.construct(blueprint), blueprint


class LeNet(ScratchBackbone):
    """6 and 16 filters of 5×5 on 28×28 images give 16×4×4 features. Layers: conv1, relu1, pool1, ..., pool2."""

    size = 28
    scratch_rate = 1e-2

    def construct(self, blueprint: Blueprint) -> nn.Module:
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        for block, (inputs, outputs) in enumerate([(blueprint["shape"][0], 6), (6, 16)], 1):
            layers[f"conv{block}"] = nn.Conv2d(inputs, outputs, 5)
            layers[f"relu{block}"] = nn.ReLU()
            layers[f"pool{block}"] = nn.MaxPool2d(2)
        return nn.Sequential(layers)


class VGG19(ScratchBackbone):
    """VGG19 with batch norm on 32×32 images gives 512×1×1 features. Layers: conv1_1, norm1_1, relu1_1, ..., pool5."""

    size = 32

    def construct(self, blueprint: Blueprint) -> nn.Module:
        layers: OrderedDict[str, nn.Module] = OrderedDict()
        inputs = blueprint["shape"][0]
        for block, (outputs, depth) in enumerate([(64, 2), (128, 2), (256, 4), (512, 4), (512, 4)], 1):
            for step in range(1, depth + 1):
                layers[f"conv{block}_{step}"] = nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)
                layers[f"norm{block}_{step}"] = nn.BatchNorm2d(outputs)
                layers[f"relu{block}_{step}"] = nn.ReLU()
                inputs = outputs
            layers[f"pool{block}"] = nn.MaxPool2d(2)
        return nn.Sequential(layers)
