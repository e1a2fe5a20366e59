"""Reading ahead, and which images are mirrored."""

import multiprocessing
import warnings

import numpy as np
import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.core.inputs import ImageFormat
from nystrom.fitting.batches import Batches
from nystrom.training import DataModule
from tests.samples import write_images


def test_workers_give_the_same_batches_and_start_no_process(tmp_path, monkeypatch):
    monkeypatch.delattr(multiprocessing.process.BaseProcess, "start")
    data = DataModule(str(write_images(tmp_path))).examples("train")
    alone = list(Batches(data, 2, encoded=False, shuffle=True))
    filters = list(warnings.filters)
    ahead = list(Batches(data, 2, encoded=False, shuffle=True, workers=3))
    torch.testing.assert_close([batch[:4] for batch in ahead], [batch[:4] for batch in alone], rtol=0, atol=0)
    assert warnings.filters == filters

    (tmp_path / "train" / "red" / "3.png").write_text("no image")
    with pytest.raises(InputError, match=r"^Cannot read the image .*3\.png"):
        list(Batches(data, 2, encoded=False, workers=3))


@pytest.mark.parametrize("backbone_channels", [1, 3])
@pytest.mark.parametrize(("drawn", "stored", "mirrored"), [(1, 1, False), (1, 3, False), (3, 3, True)])
def test_only_images_with_colour_are_mirrored(drawn, stored, mirrored, backbone_channels, tmp_path):
    pixels = np.random.default_rng(0).integers(0, 256, (6, 8, 8, drawn), dtype=np.uint8)
    np.savez(tmp_path / "images.npz", x=np.broadcast_to(pixels, (6, 8, 8, stored)), y=np.arange(6) % 2)
    for flip, expected in ((None, mirrored), (not mirrored, not mirrored)):
        data = DataModule(str(tmp_path / "images.npz"), augment=True, flip=flip)
        data.use_format(ImageFormat(backbone_channels, 12, 12))
        assert data.mirrors == expected
