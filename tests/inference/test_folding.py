import copy

import pytest
import torch

from nystrom.backbones import LeNet
from nystrom.core.inputs import ImageFormat
from nystrom.features import Concat, Dense, FastNystrom, Nystrom, PseudoLandmarks, Sequential
from nystrom.heads import LinearHead, PartitionedHead, Prototypes
from nystrom.inference import fold, fold_network, stored_numbers
from nystrom.solvers import Ridge


def assert_close(found, wanted):
    # Kernels of one column are nearly collinear, so a per-channel read-out magnifies float32 rounding this far.
    torch.testing.assert_close(found, wanted.detach(), atol=5e-3 * float(wanted.detach().abs().max()), rtol=0)


def test_every_shipped_head_folds_and_is_left_alone(network, table):
    before, folded = copy.deepcopy(network.state_dict()), fold_network(network)
    wanted = network(table[0])
    assert_close(folded(table[0]), wanted)
    assert folded(table[0][:0]).shape == (0, 3)
    with torch.autocast("cpu"):
        assert_close(folded(table[0]), wanted)
    assert not any(name.endswith("mixing") and value.numel() for name, value in folded.state_dict().items())
    assert not any(parameter.requires_grad for parameter in folded.parameters())
    for value in folded.state_dict().values():
        value.zero_()
    torch.testing.assert_close(network.state_dict(), before)


@pytest.mark.parametrize(
    "head",
    [
        LinearHead(Sequential([Nystrom(n_landmarks=9), Nystrom(n_landmarks=7)]), Ridge()),
        LinearHead(Sequential([FastNystrom(seeds=2), Dense([6], dropout=0.5)])),
        LinearHead(Concat([PseudoLandmarks(max_landmarks=4, n_pseudo=5, rule="triangle"), Dense([3])])),
        LinearHead(Nystrom(n_landmarks=4, per_channel=True, share_mixing=True)),
        PartitionedHead(PartitionedHead(LinearHead(solver=Ridge()), 2), 5),
        PartitionedHead(LinearHead(solver=Ridge()), 1),
    ],
)
def test_compositions_fold_for_regression(head, table):
    x, scale, shift = table[0], 1 / table[0].std(0), table[0].mean(0)
    folded = fold(head.initialize((x - shift) * scale, 50 + x[:, :2]), scale, shift)
    assert head.training
    assert_close(folded(x), head.eval()((x - shift) * scale))


def test_a_subclass_keeps_its_own_scores(table):
    class Contrary(Prototypes):
        def scores(self, x):
            return -super().scores(x)

    head = Contrary().initialize(*table)
    assert_close(fold(head)(table[0]), head(table[0]))


def test_landmarks_catch_up_with_a_backbone_in_training(fit):
    x, y = torch.rand(12, 1, 28, 28), torch.arange(12) % 3
    network = fit(LinearHead(Nystrom(n_landmarks=4), Ridge()), LeNet().initialize(ImageFormat(1, 28, 28)), x, y)
    network.keep_landmarks(x)
    network.train()(x).square().sum().backward()
    torch.optim.Adam(network.backbone.parameters(), 0.01).step()
    folded = fold_network(network)
    assert network.training
    assert_close(folded(x), network.eval()(x))


def test_a_linear_probe_far_from_the_origin(table):
    x = 1e6 + table[0]
    head = LinearHead(solver=Ridge()).initialize(x, table[1])
    assert_close(fold(head)(x), head(x))


def test_stored_numbers(table):
    assert stored_numbers(LinearHead().initialize(*table)) == 5 * 3 + 3
    assert stored_numbers(LinearHead(Nystrom(n_landmarks=50, adaptive=True)).initialize(*table)) == 50 * (5 + 3) + 1 + 3


def test_a_blank_head_is_refused():
    with pytest.raises(RuntimeError, match="initialize"):
        fold(LinearHead())
