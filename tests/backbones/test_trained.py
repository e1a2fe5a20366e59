"""The backbone of an earlier fit."""

import json
from pathlib import Path

import pytest
import torch

import nystrom
from nystrom.backbones import Backbone, LeNet, Trained
from nystrom.core.checkpoints import FORMAT, KEY, NETWORK_PREFIX, write_checkpoint
from nystrom.core.errors import InputError
from nystrom.core.spec import build, describe
from tests.backbones.published import COLOUR, assert_features, from_timm, output_of
from tests.backbones.test_families import SWIN
from tests.samples import write_images


class Tinted(Backbone):
    """A user's own backbone, with none of our arguments: an image's mean colour, weighted."""

    def __init__(self):
        super().__init__()
        self.slot("weight", learned=True)

    def initialize(self, native):
        self.fill("weight", 1 + torch.rand(native.channels))
        return self

    def forward(self, x):
        return x.mean((2, 3)) * self.weight


def stored(backbone, path, kind="images"):
    """Write the parts of a checkpoint that concern the backbone."""
    shape = (backbone.initialize(COLOUR).image_format or COLOUR).shape
    about = {"format": FORMAT, "backbone": describe(backbone), "schema": {"kind": kind, "shape": list(shape)}}
    write_checkpoint({KEY: about, "state_dict": backbone.state_dict(prefix=f"{NETWORK_PREFIX}backbone.")}, path)
    return str(path)


def test_allow_import_reaches_the_earlier_backbone(cli, refusal):
    write_images(Path("images"))
    Path("own.yaml").write_text(json.dumps({"model": {"backbone": describe(Tinted())}}))
    fit, allow = ["fit", "--data.path", "images", "--config", "head/prototypes"], ["--allow_import", __name__]
    first = cli(*fit, "--config", "own.yaml", *allow)["checkpoint"]
    reuse = [*fit, "--config", "backbone/trained", "--model.backbone.checkpoint", first]
    assert "--allow_import" in refusal(*reuse)
    second = cli(*reuse, *allow)["checkpoint"]

    earlier, later = (nystrom.load(path, allow_import=[__name__]).backbone for path in (first, second))
    x = torch.rand(2, 3, 16, 16)
    assert torch.equal(later(x), earlier(x))
    with pytest.raises(InputError, match="allow_import"):
        nystrom.load(second)
    predict = ["predict", "--ckpt_path", second, "--data.path", "images", "--output", "out.csv"]
    assert "--allow_import" in refusal(*predict)
    cli(*predict, *allow)


@pytest.mark.parametrize("trainable", [False, True])
def test_a_users_backbone_passes_through_two_fits(trainable, tmp_path):
    def reused(backbone, name):
        return build(describe(Trained(stored(backbone, tmp_path / name), trainable)), [__name__])

    own = Tinted()
    twice = reused(reused(own, "first.ckpt"), "second.ckpt").initialize(COLOUR).train()
    x = torch.rand(2, *COLOUR.shape)
    assert torch.equal(twice(x), own(x))
    assert (twice(x).requires_grad, twice.body.body.training) == (trainable, trainable)


def test_a_new_cut_has_its_own_layout(tmp_path):
    earlier, model, preprocess = from_timm(tmp_path, "swin_tiny_patch4_window7_224", SWIN, layer="patch_embed.proj")
    backbone = Trained(stored(earlier, tmp_path / "first.ckpt"), layer="layers.1")
    assert_features(backbone, lambda images: output_of("layers.1", model, preprocess(images)).mean((1, 2)))


def test_a_checkpoint_without_an_image_backbone_is_refused(tmp_path):
    with pytest.raises(InputError, match="trained without a backbone"):
        Trained(stored(nystrom.backbones.Identity(), tmp_path / "none.ckpt")).initialize(COLOUR)
    with pytest.raises(InputError, match="not trained on images"):
        Trained(stored(LeNet(), tmp_path / "table.ckpt", "table")).initialize(COLOUR)
