import shutil

import pytest
import torch

from nystrom.backbones import VGG19, HuggingFace, Identity, LeNet, Timm, Torchvision, default_backbone
from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.core.spec import build, describe

COLOUR = ImageFormat(3, 32, 32)


def features(backbone):
    return backbone.eval()(torch.rand(2, *backbone.image_format.shape, generator=torch.Generator().manual_seed(0)))


def hugging_face(folder, **settings):
    import transformers

    config = transformers.Dinov2Config(hidden_size=16, num_hidden_layers=2, num_attention_heads=2, image_size=28)
    published = transformers.Dinov2Model(config).eval()
    published.save_pretrained(folder)
    return HuggingFace(str(folder), **settings), lambda x: published(x).pooler_output


def timm_folder(folder):
    import timm

    published = timm.create_model("test_resnet").eval()
    timm.models._hub.save_for_hf(published, folder, safe_serialization=True)
    return Timm(str(folder), image_size=32), lambda x: published.forward_features(x).mean((2, 3))


def torchvision_folder(folder):
    import torchvision

    published = torchvision.models.shufflenet_v2_x0_5().eval()
    folder.mkdir()
    torch.save(published.state_dict(), folder / "weights.pth")
    published.fc = torch.nn.Identity()
    return Torchvision("shufflenet_v2_x0_5", image_size=32, weights=str(folder)), published


@pytest.mark.parametrize("publish", [hugging_face, timm_folder, torchvision_folder])
def test_a_local_folder_loads_and_is_not_needed_again(publish, tmp_path):
    backbone, published = publish(tmp_path / "model")
    backbone.initialize(COLOUR)
    x = torch.rand(2, *backbone.image_format.shape)
    torch.testing.assert_close(backbone(x), published((x - backbone.mean) / backbone.std))
    shutil.rmtree(tmp_path / "model")
    again = build(describe(backbone))
    again.load_state_dict(backbone.state_dict())
    assert torch.equal(features(again), features(backbone))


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


def test_a_transformer_is_cut_at_a_block(tmp_path):
    backbone, _ = hugging_face(tmp_path, layer="encoder.layer.0", pool=False)
    assert features(backbone.initialize(COLOUR)).shape == (2, 5, 16)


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


def test_wrong_names_are_refused():
    with pytest.raises(InputError, match="Did you mean 'pool2'"):
        LeNet(layer="pol2").initialize(COLOUR)
    with pytest.raises(InputError, match="Cannot load"):
        Torchvision("resnet19").initialize(COLOUR)
