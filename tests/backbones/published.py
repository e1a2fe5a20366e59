"""Small models with random weights, published as each library would, beside that library's own way to run them."""

from contextlib import contextmanager

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image

from nystrom.backbones import HuggingFace, Timm, Torchvision
from nystrom.core.inputs import ImageFormat
from nystrom.core.spec import build, describe

COLOUR = ImageFormat(3, 32, 32)
ENCODER = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
VIT = {**ENCODER, "image_size": 32, "patch_size": 8}
SQUARE = {"height": 32, "width": 32}


def pictures(backbone, count=2):
    """Noise in the backbone's format, as Pillow images and as the batch that the backbone takes."""
    channels, height, width = backbone.image_format.shape
    pixels = np.random.default_rng(0).integers(256, size=(count, height, width, channels), dtype=np.uint8)
    images = [Image.fromarray(planes.squeeze()) for planes in pixels]
    return images, torch.from_numpy(pixels).permute(0, 3, 1, 2).contiguous() / 255


@contextmanager
def without_random_weights():
    """Drawing the weights is most of the time that building a network takes, and is wasted where they are loaded."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("kaiming_uniform_", "kaiming_normal_", "trunc_normal_"):
            patch.setattr(torch.nn.init, name, lambda tensor, *_, **__: tensor)
        yield


def reloaded(backbone):
    """A copy made from the description and from the bare tensors, as a checkpoint's is."""
    copy = build(describe(backbone))
    with without_random_weights():
        copy.load_state_dict(dict(backbone.state_dict()))
    return copy.eval()


@torch.no_grad()
def assert_features(backbone, own_features):
    """Check the backbone, and a reloaded copy, against a function of Pillow images."""
    images, x = pictures(backbone.initialize(COLOUR).eval())
    expected = own_features(images)
    # The tolerance is a share of what tells the images apart, so features that ignore the image cannot pass.
    tolerance = 1e-3 * float((expected[0] - expected[1]).abs().max())
    assert tolerance > 0
    for candidate in (backbone, reloaded(backbone)):
        torch.testing.assert_close(candidate(x), expected, rtol=0, atol=tolerance)


@torch.no_grad()
def settled(model, side):
    """Give batch norms the statistics of some images. Without them a deep random network's features vanish."""
    norms = [part for part in model.eval().modules() if isinstance(part, torch.nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        model(torch.randn(4, 3, side, side))
    return model.eval()


def normalised(images, mean, std):
    pixels = torch.stack([torchvision.transforms.functional.to_tensor(image) for image in images])
    return torchvision.transforms.functional.normalize(pixels, mean, std)


def from_timm(folder, architecture, arguments=None, **settings):
    """Return our backbone, timm's classifier, and timm's preprocessing."""
    arguments = {"num_classes": 3, **(arguments or {})}
    model = settled(timm.create_model(architecture, **arguments), 64)
    timm.models._hub.save_for_hf(model, folder, model_args=arguments, safe_serialization=True)
    usual = model.pretrained_cfg
    return Timm(str(folder), **settings), model, lambda images: normalised(images, usual["mean"], usual["std"])


def from_torchvision(name, arguments=None, **settings):
    """Return our backbone, torchvision's classifier, and its preprocessing. The download gives random weights."""
    weights = torchvision.models.get_model_weights(name).DEFAULT
    state = settled(torchvision.models.get_model(name, **(arguments or {})), 96).state_dict()
    with pytest.MonkeyPatch.context() as patch, without_random_weights():
        patch.setattr(type(weights), "get_state_dict", lambda *_, **__: state)
        model = torchvision.models.get_model(name, weights=weights).eval()
        backbone = Torchvision(name, **settings).initialize(COLOUR)
    steps = weights.transforms()
    return backbone, model, lambda images: normalised(images, steps.mean, steps.std)


def from_hugging_face(folder, model_type, config, processor, processing=None, **settings):
    """Return our backbone, transformers' model, and its image processor."""
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(model_type, **config))
    settled(model, 32).save_pretrained(folder)
    processor = getattr(transformers, f"{processor}ImageProcessor")(**(processing or {"size": SQUARE}))
    processor.save_pretrained(folder)

    def preprocess(images, **options):
        images = [np.atleast_3d(np.array(image)) if image.mode == "L" else image for image in images]
        return processor(images=images, return_tensors="pt", **options).pixel_values

    return HuggingFace(str(folder), **settings), model, preprocess


def output_of(layer, model, x):
    outputs = []
    with model.get_submodule(layer).register_forward_hook(lambda *call: outputs.append(call[2].clone())):
        model(x)
    return outputs[0]
