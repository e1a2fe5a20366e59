import pytest
import torch

from nystrom.backbones import LeNet
from nystrom.core.inputs import ImageFormat
from nystrom.data import Schema
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.model.network import Network
from nystrom.solvers import Ridge

GREY = ImageFormat(1, 28, 28)


@pytest.fixture
def network():
    torch.manual_seed(0)
    images, backbone = torch.rand(20, *GREY.shape), LeNet().initialize(GREY)
    head = LinearHead(Nystrom(n_landmarks=6), Ridge()).initialize(backbone(images), torch.arange(20) % 2)
    network = Network(backbone, head, Schema("images", "classification", [0, 1], GREY.shape, GREY))
    network.keep_landmarks(images)
    return network


def test_gradients_reach_the_backbone_through_the_landmarks(network):
    network.landmark_inputs.requires_grad_()
    network.train()(torch.rand(3, *GREY.shape))[:, 0].sum().backward()
    assert network.landmark_inputs.grad.flatten(1).any(1).all()


def test_evaluation_refreshes_the_landmarks_and_the_fixed_w(network):
    x = torch.rand(3, *GREY.shape)
    network.backbone.body.conv2.weight.data.mul_(1.5)
    live = network.train()(x)
    torch.testing.assert_close(network.eval()(x), live, atol=1e-3, rtol=1e-3)


def test_the_wrong_shape_is_refused(network):
    with pytest.raises(ValueError, match="preprocess"):
        network(torch.rand(2, 784))
