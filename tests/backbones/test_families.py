"""Our features are each library's own, also after reloading."""

import pytest
import torch

from tests.backbones.published import (
    ENCODER,
    SQUARE,
    VIT,
    assert_features,
    from_hugging_face,
    from_timm,
    from_torchvision,
)

SWIN = {"img_size": 32, "embed_dim": 8, "depths": [1, 1], "num_heads": [1, 2], "window_size": 4}
TIMM = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_byobnet": {},
    "test_nfnet": {},
    "test_convnext": {},
    "test_mambaout": {},
    "regnetx_002": {},
    "test_vit": {"depth": 1},
    "deit_tiny_distilled_patch16_224": {"depth": 1, "embed_dim": 12},
    "swin_tiny_patch4_window7_224": SWIN,
}


@pytest.mark.parametrize("name", TIMM)
def test_timm(name, tmp_path):
    fixed_size = any(word in name for word in ("vit", "deit", "swin"))
    backbone, model, preprocess = from_timm(tmp_path, name, TIMM[name], image_size=None if fixed_size else 64)
    model.reset_classifier(0)
    assert_features(backbone, lambda images: model(preprocess(images)))


#: The classifier's attribute, the arguments that give the published state its keys, and a small image size.
TORCHVISION = {
    "shufflenet_v2_x0_5": ("fc", {}, 64),
    "mnasnet0_5": ("classifier", {}, 64),
    "densenet121": ("classifier", {}, 32),
    "googlenet": ("fc", {"init_weights": False}, 64),
    "inception_v3": ("fc", {"init_weights": False}, 96),
    "vit_b_32": ("heads", {}, None),
    "swin_t": ("head", {}, 32),
}


@pytest.mark.parametrize("name", TORCHVISION)
def test_torchvision(name, small_torchvision):
    classifier, arguments, side = TORCHVISION[name]
    backbone, model, preprocess = from_torchvision(name, arguments, image_size=side, trainable=True)
    setattr(model, classifier, torch.nn.Identity())
    assert_features(backbone, lambda images: model(preprocess(images)))

    backbone.train()(torch.rand(2, *backbone.image_format.shape)).square().sum().backward()
    assert [key for key, parameter in backbone.named_parameters() if parameter.grad is None] == []


TOWERS = {"vision_config": VIT, "text_config": {**ENCODER, "vocab_size": 8, "bos_token_id": 0, "eos_token_id": 1}}
CROPPED = {"size": {"shortest_edge": 32}, "crop_size": SQUARE}
MOBILEVIT = {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "num_attention_heads": 2, "image_size": 64}
EFFICIENTNET = {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.5}
#: The model's config, its image processor, and the processor's settings.
HUGGING_FACE = {
    "vit": (VIT, "ViT", None),
    "dinov2": (VIT, "Bit", CROPPED),
    "clip": (TOWERS, "CLIP", CROPPED),
    "siglip": (TOWERS, "Siglip", None),
    "swin": ({"image_size": 32, "embed_dim": 8, "depths": [1], "num_heads": [1], "window_size": 4}, "ViT", None),
    "resnet": ({"embedding_size": 8, "hidden_sizes": [8], "depths": [1]}, "ViT", None),
    "mobilevit": (MOBILEVIT, "MobileViT", {"size": {"shortest_edge": 64}, "crop_size": 64}),
    "efficientnet": (EFFICIENTNET, "EfficientNet", {"size": SQUARE, "rescale_offset": True, "include_top": True}),
}


@pytest.mark.parametrize("name", HUGGING_FACE)
def test_hugging_face(name, tmp_path):
    backbone, model, preprocess = from_hugging_face(tmp_path, name, *HUGGING_FACE[name])
    tower = getattr(model, "vision_model", model)
    assert_features(backbone, lambda images: tower(preprocess(images)).pooler_output.flatten(1))


@pytest.mark.parametrize("side", [32, 48])
def test_a_masked_autoencoder_sees_every_patch_in_its_place(side, tmp_path):
    backbone, model, preprocess = from_hugging_face(tmp_path, "vit_mae", VIT, "ViT", pool=False, image_size=side)
    model.config.mask_ratio = 0.0

    def tokens(images):
        output = model(preprocess(images, do_resize=False), interpolate_pos_encoding=side != 32)
        first, shuffled = output.last_hidden_state[:, :1], output.last_hidden_state[:, 1:]
        return torch.cat([first, shuffled.take_along_dim(output.ids_restore[..., None], 1)], 1)

    assert_features(backbone, tokens)
