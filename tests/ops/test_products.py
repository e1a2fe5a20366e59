import pytest
import torch

from nystrom.ops import linalg as module

pytestmark = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="This torch has no oneDNN")


@pytest.fixture(autouse=True)
def always_onednn(monkeypatch):
    monkeypatch.setattr(module, "_ONEDNN_PAYS", True)
    monkeypatch.setattr(module, "ONEDNN_MIN_PRODUCTS", 0)
    torch.manual_seed(0)


def test_products_and_their_gradients_match_the_plain_ones():
    x, z, weights = torch.randn(7, 5, requires_grad=True), torch.randn(3, 5, requires_grad=True), torch.randn(7, 3)
    assert module.suits_onednn(x, z)
    ours, plain = module.products(x, z), x @ z.T
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(each, (x, z), weights) for each in (ours, plain)))


@pytest.mark.parametrize("bias", [True, False])
def test_a_linear_layer_keeps_its_values_and_gradients(bias):
    layer, x, weights = torch.nn.Linear(5, 3, bias), torch.randn(2, 4, 5, requires_grad=True), torch.randn(2, 4, 3)
    with module.fast_linear_layers(x):
        ours = layer(x)
    plain, inputs = layer(x), (x, *layer.parameters())
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(*(torch.autograd.grad(each, inputs, weights) for each in (ours, plain)))
