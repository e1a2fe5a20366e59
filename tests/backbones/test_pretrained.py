"""Cuts, image sizes, preprocessing and local files."""

import json
import re
import shutil
from pathlib import Path

import pytest
import timm
import torch
import torchvision
from torchvision.models.vision_transformer import interpolate_embeddings

from nystrom import NystromWarning
from nystrom.backbones import HuggingFace, Timm, Torchvision
from nystrom.backbones.images.base import IMAGENET
from nystrom.core.errors import InputError
from tests.backbones.published import (
    COLOUR,
    SQUARE,
    VIT,
    assert_features,
    from_hugging_face,
    from_timm,
    from_torchvision,
    normalised,
    output_of,
    pictures,
    reloaded,
)
from tests.backbones.test_families import SWIN, TOWERS

# The first stage of this Swin is 8×8×8, so its shape does not tell the layout. Nor does that of ConvNeXt's at 96.
CUTS = [
    ("swin_tiny_patch4_window7_224", SWIN, None, "patch_embed.proj", False),
    ("swin_tiny_patch4_window7_224", SWIN, None, "layers.0", True),
    ("swin_tiny_patch4_window7_224", SWIN, None, "layers.1", True),
    ("test_convnext", {}, 96, "stages.0", False),
    ("test_convnext", {}, 96, "stages.0.blocks.0.mlp", True),
    ("test_convnext", {}, 32, "stages.3", False),
    ("test_convnext", {}, 32, "stages.3.blocks.0.mlp", True),
]


@pytest.mark.parametrize(("name", "arguments", "side", "layer", "channels_last"), CUTS)
def test_a_cut_is_averaged_over_positions(name, arguments, side, layer, channels_last, tmp_path):
    backbone, model, preprocess = from_timm(tmp_path, name, arguments, layer=layer, image_size=side)
    positions = (1, 2) if channels_last else (2, 3)
    assert_features(backbone, lambda images: output_of(layer, model, preprocess(images)).mean(positions))


def test_an_unpooled_cut_has_its_channels_first(small_torchvision):
    backbone, model, preprocess = from_torchvision("swin_t", layer="features.3", pool=False, image_size=32)
    assert_features(backbone, lambda images: output_of("features.3", model, preprocess(images)).permute(0, 3, 1, 2))


def test_a_cut_among_windows_is_refused(tmp_path):
    backbone, _, _ = from_timm(tmp_path, "swin_tiny_patch4_window7_224", SWIN, layer="layers.0.blocks.0.attn")
    with pytest.raises(InputError, match="gives 8 rows for 2 images"):
        backbone.initialize(COLOUR)


def test_a_transformer_is_cut_at_a_block(tmp_path):
    backbone, model, preprocess = from_hugging_face(tmp_path, "dinov2", VIT, "ViT", layer="encoder.layer.0", pool=False)
    assert_features(backbone, lambda images: model(preprocess(images), output_hidden_states=True).hidden_states[1])


def test_a_timm_vit_takes_another_size(tmp_path):
    backbone, model, preprocess = from_timm(tmp_path, "test_vit", {"depth": 1}, image_size=48)
    model.set_input_size(img_size=(48, 48))
    model.reset_classifier(0)
    assert_features(backbone, lambda images: model(preprocess(images)))
    assert backbone.image_format.shape == (3, 48, 48)


def test_a_torchvision_vit_takes_another_size(small_torchvision):
    backbone, model, preprocess = from_torchvision("vit_b_32", image_size=64)
    resized = torchvision.models.vit_b_32(image_size=64).eval()
    resized.load_state_dict(interpolate_embeddings(64, 32, model.state_dict()))
    resized.heads = torch.nn.Identity()
    assert_features(backbone, lambda images: resized(preprocess(images)))


def test_a_maxvit_takes_another_size(small_torchvision):
    backbone = Torchvision("maxvit_t", weights=None, image_size=56).initialize(COLOUR)
    assert reloaded(backbone)(pictures(backbone)[1]).shape == (2, 8)


@pytest.mark.parametrize(("name", "config"), [("vit", VIT), ("clip", TOWERS)])
def test_a_hugging_face_vit_takes_another_size(name, config, tmp_path):
    backbone, model, preprocess = from_hugging_face(tmp_path, name, config, "ViT", image_size=48)
    tower = getattr(model, "vision_model", model)
    assert_features(
        backbone, lambda images: tower(preprocess(images, do_resize=False), interpolate_pos_encoding=True).pooler_output
    )


@pytest.mark.parametrize(
    ("config", "processing"),
    [
        ({}, {"size": SQUARE, "do_normalize": False}),
        ({}, {"size": SQUARE, "do_normalize": False, "do_rescale": False}),
        ({}, {"size": SQUARE, "rescale_factor": 1 / 100}),
        ({}, {"size": SQUARE, "crop_size": 16, "do_center_crop": False}),
        ({}, {"do_resize": False}),
        ({"image_size": [32, 16]}, {"size": {"height": 32, "width": 16}}),
        ({"num_channels": 1}, {"size": SQUARE, "image_mean": 0.3, "image_std": 0.2}),
    ],
    ids=str,
)
def test_the_image_processors_settings_count(config, processing, tmp_path):
    backbone, model, preprocess = from_hugging_face(tmp_path, "vit", {**VIT, **config}, "ViT", processing)
    assert_features(backbone, lambda images: model(preprocess(images)).pooler_output)


def test_an_image_processor_is_found_inside_a_processor(tmp_path):
    backbone, model, preprocess = from_hugging_face(tmp_path, "siglip", TOWERS, "Siglip")
    alone = tmp_path / "preprocessor_config.json"
    (tmp_path / "processor_config.json").write_text(json.dumps({"image_processor": json.loads(alone.read_text())}))
    alone.unlink()
    assert_features(backbone, lambda images: model.vision_model(preprocess(images)).pooler_output)


def test_without_an_image_processor_the_statistics_are_imagenets(tmp_path):
    backbone, model, _ = from_hugging_face(tmp_path, "vit", VIT, "ViT")
    (tmp_path / "preprocessor_config.json").unlink()
    with pytest.warns(NystromWarning, match="no image processor"):
        assert_features(backbone, lambda images: model(normalised(images, **IMAGENET)).pooler_output)


@pytest.mark.parametrize(
    "publish",
    [lambda folder: from_timm(folder, "test_resnet"), lambda folder: from_hugging_face(folder, "vit", VIT, "ViT")],
    ids=["timm", "hugging face"],
)
def test_a_folder_is_not_needed_again(publish, tmp_path):
    backbone = publish(tmp_path / "model")[0].initialize(COLOUR)
    shutil.rmtree(tmp_path / "model")
    _, x = pictures(backbone)
    torch.testing.assert_close(reloaded(backbone)(x), backbone(x))


def test_a_timm_model_on_the_hub_keeps_its_arguments(tmp_path, monkeypatch):
    _, model, preprocess = from_timm(tmp_path, "test_vit", {"depth": 1})
    monkeypatch.setattr(timm.models._hub, "hf_hub_download", lambda repo_id, filename, **_: str(tmp_path / filename))
    model.reset_classifier(0)
    assert_features(Timm("hf-hub:someone/model"), lambda images: model(preprocess(images)))


def test_a_densenet_file_may_have_the_published_keys_and_other_classes(small_torchvision, tmp_path):
    model = torchvision.models.densenet121(num_classes=3).eval()
    state = {re.sub(r"(layer\d\.[a-z]+)(\d)", r"\1.\2", key): value for key, value in model.state_dict().items()}
    assert "features.denseblock1.denselayer1.norm.1.weight" in state
    torch.save(state, tmp_path / "weights.pth")
    model.classifier = torch.nn.Identity()
    backbone = Torchvision("densenet121", weights=str(tmp_path), image_size=32)
    assert_features(backbone, lambda images: model(normalised(images, **IMAGENET)))


def test_a_published_file_is_known_by_its_name(small_torchvision, tmp_path):
    weights = torchvision.models.ViT_B_16_Weights.IMAGENET1K_SWAG_E2E_V1
    torch.save(torchvision.models.vit_b_16(image_size=32).state_dict(), own := tmp_path / "own.pth")
    published = shutil.copy(own, tmp_path / Path(weights.url).name)
    sides = [
        Torchvision("vit_b_16", weights=str(file)).initialize(COLOUR).image_format.width for file in (own, published)
    ]
    assert sides == [32, 384]
    with pytest.raises(InputError, match=r"holds 2 \.pt or \.pth files"):
        Torchvision("vit_b_16", weights=str(tmp_path)).initialize(COLOUR)


def refusal(backbone):
    with pytest.raises(InputError) as refused:
        backbone.initialize(COLOUR)
    return str(refused.value)


def test_only_a_failed_download_blames_the_connection(small_torchvision, tmp_path, monkeypatch):
    def unreachable(*_, **__):
        raise ConnectionError("No route")

    monkeypatch.setattr(torchvision.models.WeightsEnum, "get_state_dict", unreachable)
    assert "No route. Check the name and the connection" in refusal(Torchvision("resnet18"))
    assert "Did you mean 'IMAGENET1K_V1'" in refusal(Torchvision("resnet18", weights="IMAGENET_V1"))
    for backbone in (Torchvision("resnet19"), Timm("resnet19"), Timm(str(tmp_path)), HuggingFace(str(tmp_path))):
        assert re.fullmatch(r"Cannot load .* Check the name and any local files\.", refusal(backbone))


@pytest.mark.parametrize(("name", "side"), [("vit_b_32", 50), ("densenet121", 2)])
def test_an_impossible_size_is_named(name, side, small_torchvision):
    assert f"change image_size from {side}" in refusal(Torchvision(name, weights=None, image_size=side))
