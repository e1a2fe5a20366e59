"""A checkpoint gives back the weights that were saved, or is refused."""

from pathlib import Path

import pytest
import torch

import nystrom
from nystrom.core.checkpoints import KEY, read_checkpoint, write_checkpoint
from nystrom.core.errors import InputError
from nystrom.features import Nystrom, Sequential
from nystrom.heads import LinearHead
from nystrom.solvers import Ridge
from tests.samples import rings, write_tables

RELEASED = Path(__file__).parents[1] / "released" / "format1" / "format1.ckpt"


def checkpoint_of(*weights):
    return {KEY: {"format": 1}, "state_dict": {"weight": torch.tensor(weights)}}


def test_no_damaged_byte_changes_the_weights(tmp_path):
    path, refused = tmp_path / "model.ckpt", 0
    write_checkpoint(checkpoint_of(1.0, 2.0, 3.0), path)
    whole = path.read_bytes()
    # A stride through the file, and every byte of the entry that lists the weights.
    entry = whole.rindex(b"PK\x01\x02", 0, whole.rindex(b"data/0"))
    places = [*range(0, len(whole), 11), *range(entry, entry + 60)]
    for place in places:
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x10]) + whole[place + 1 :])
        try:
            assert read_checkpoint(path)["state_dict"]["weight"].tolist() == [1, 2, 3], place
        except InputError:
            refused += 1
    assert 0 < refused < len(places)


def test_a_released_file_with_zeroed_weights_is_refused(tmp_path):
    weights = max(torch.load(RELEASED)["state_dict"].values(), key=torch.numel).numpy().tobytes()
    (tmp_path / "model.ckpt").write_bytes(RELEASED.read_bytes().replace(weights, bytes(len(weights))))
    with pytest.raises(InputError, match="damaged"):
        nystrom.load(tmp_path / "model.ckpt")


@pytest.mark.parametrize("weight", [torch.nan, torch.inf])
def test_weights_that_are_not_finite_are_neither_written_nor_read(weight, tmp_path):
    path = tmp_path / "model.ckpt"
    with pytest.raises(InputError, match="not finite"):
        write_checkpoint(checkpoint_of(1.0, weight), path)
    assert not path.exists()
    torch.save(checkpoint_of(1.0, weight), path)
    with pytest.raises(InputError, match="not finite"):
        read_checkpoint(path)


@pytest.mark.parametrize("head", ["head/adaptive_nystrom", "head/nystrom"])
def test_a_large_w_is_neither_stored_nor_trained(cli, head):
    data = ["--data.path", write_tables("data", train=700, draw=rings), "--model.assess", "false"]
    fitted = cli("fit", *data, "--config", head, "--trainer.max_epochs", 2)
    assert fitted["metrics"]["head/trained_parameters"] < 2000
    assert all(path.stat().st_size < 200_000 for path in Path("mlruns").rglob("*.ckpt"))
    scores = cli("validate", "--ckpt_path", "latest")["metrics"]
    assert scores["val/loss"] == pytest.approx(fitted["metrics"]["val/loss"], rel=1e-5)
    assert (
        cli("fit", "--ckpt_path", "latest", "--trainer.max_epochs", 3)["metrics"]["val/loss"]
        < 1.01 * scores["val/loss"]
    )

    model = nystrom.load("latest")
    assert model.save("same.ckpt").stat().st_size < 200_000
    model.head.features.mixing.data[0, 0] += 1
    assert nystrom.load(model.save("changed.ckpt")).head.features.mixing.equal(model.head.features.mixing)


def test_a_w_before_another_kernel_stays_trained():
    x = torch.randn(300, 4, generator=torch.Generator().manual_seed(0))
    maps = [Nystrom(n_landmarks=260, adaptive=True), Nystrom(n_landmarks=8)]
    LinearHead(Sequential(maps), Ridge(1.0)).initialize(x, (x[:, 0] > 0).long())
    assert maps[0].mixing.requires_grad and not maps[0].mixing_follows
