import numpy as np
import pytest
import torch

from nystrom.backbones import Identity
from nystrom.core.errors import InputError
from nystrom.data import Schema
from nystrom.examples import Examples
from nystrom.features import Nystrom, PseudoLandmarks
from nystrom.heads import LinearHead
from nystrom.kernels import Chi2, Linear
from nystrom.landmarks import Given
from nystrom.model.network import Network
from tests.samples import blobs, fit_network, write_tables

X, Y = blobs(30, d=3)


@pytest.mark.parametrize("kind", [Nystrom, PseudoLandmarks])
@pytest.mark.parametrize("shape", [(0, 3), (5, 0), (), (3,), (5, 1), (3, 5), (5, 3, 3)])
def test_a_table_refuses_any_other_shape(kind, shape):
    head = LinearHead(kind(landmarks=Given(np.ones(shape))))
    network = Network(Identity(), head, Schema("table", "classification", [0, 1, 2], (3,)))
    with pytest.raises(InputError, match=r"given landmarks have shape .* like the inputs\.$"):
        fit_network(network, Examples.of(X, Y))


@pytest.mark.parametrize("content", [b"", b"1,2,3\n"])
def test_a_file_that_is_no_array_is_refused(content, tmp_path):
    (tmp_path / "points.npy").write_bytes(content)
    with pytest.raises(InputError, match="Cannot use the given landmarks"):
        Nystrom(landmarks=Given(tmp_path / "points.npy")).initialize(X)


def test_images_may_be_flat_but_not_channels_last():
    images = torch.rand(6, 3, 4, 4)
    assert torch.equal(Nystrom(landmarks=Given(images.flatten(1))).initialize(images).points, images)
    with pytest.raises(InputError, match=r"\(4, 4, 3\), but the rows have \(3, 4, 4\)"):
        Nystrom(landmarks=Given(images.permute(0, 2, 3, 1))).initialize(images)


@pytest.mark.parametrize(
    ("kernel", "points", "said"),
    [
        (None, X[[0, 1, 2, 2]], r"\(3 distinct\).*rank 3,"),
        (Linear(), X[:1] * 2.0 ** torch.arange(5)[:, None], r"\(5 distinct\).*rank 1,"),
    ],
)
def test_a_low_rank_is_reported(kernel, points, said):
    with pytest.warns(UserWarning, match=said):
        Nystrom(kernel, landmarks=Given(points.tolist())).initialize(X)


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("settings", [{}, {"per_channel": True}, {"kernel": Chi2(form="negative"), "adaptive": True}])
def test_sound_landmarks_pass_in_silence(settings):
    assert torch.equal(Nystrom(landmarks=Given(X[:9].numpy()[::-1]), **settings).initialize(X).points, X[:9].flip(0))


def test_the_command_prints_the_rank(cli, capsys):
    np.save("points.npy", np.ones((5, 6)))
    key = "--model.head.features.landmarks"
    landmarks = [key, "nystrom.landmarks.Given", f"{key}.points", "points.npy"]
    cli("fit", "--data.path", write_tables("data", train=30), "--trainer.max_epochs", 0, *landmarks)
    assert capsys.readouterr().err.count("rank 1,") == 1
