"""Blueprints of the first release give the features that their heads were fitted on, right or wrong."""

import json

import torch
import torchvision

from nystrom.backbones import Torchvision
from nystrom.backbones.images.base import IMAGENET
from tests.backbones.published import (
    COLOUR,
    assert_features,
    from_hugging_face,
    from_timm,
    normalised,
    output_of,
    settled,
)
from tests.backbones.test_families import HUGGING_FACE, SWIN


def restored(backbone, body, side, **entries):
    """Load the state that the first release wrote for ``body``."""
    blueprint = json.dumps({"shape": [3, side, side], **IMAGENET, **entries})
    state = {f"body.{key}": value for key, value in body.state_dict().items()}
    state |= {key: torch.tensor(values).reshape(-1, 1, 1) for key, values in IMAGENET.items()}
    backbone.load_state_dict({**state, "blueprint": torch.tensor(list(blueprint.encode()), dtype=torch.uint8)})
    return backbone


def test_a_cut_swin_is_still_averaged_over_its_last_axes(tmp_path):
    name = "swin_tiny_patch4_window7_224"
    backbone, model, _ = from_timm(tmp_path, name, SWIN, layer="layers.1")
    model.reset_classifier(0)
    restored(backbone, model, 32, architecture=name, pooling="avg", options=SWIN)
    assert_features(backbone, lambda images: output_of("layers.1", model, normalised(images, **IMAGENET)).mean((2, 3)))


def test_mobilevit_still_gets_rgb_even_in_a_backbone_that_was_built_anew(tmp_path):
    backbone, model, _ = from_hugging_face(tmp_path, "mobilevit", *HUGGING_FACE["mobilevit"])
    config = json.loads(model.config.to_json_string(use_diff=False))
    restored(backbone.initialize(COLOUR), model, 64, config=config, pooled=True)
    assert_features(backbone, lambda images: model(normalised(images, **IMAGENET)).pooler_output)


def test_googlenet_keeps_its_auxiliary_weights_and_its_untransformed_input():
    model = settled(torchvision.models.googlenet(init_weights=False), 32)
    model.fc = torch.nn.Identity()
    backbone = restored(Torchvision("googlenet", image_size=32), model, 32)
    assert_features(backbone, lambda images: model(normalised(images, **IMAGENET)))
