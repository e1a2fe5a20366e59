from functools import cache

import pytest
import torch

from nystrom.backbones import Identity
from nystrom.data import Schema
from nystrom.examples import Examples
from nystrom.model.network import Network
from tests.samples import HEADS, small_head


@pytest.fixture(scope="session")
def table():
    """Non-negative rows whose columns differ in size, and three classes."""
    x = torch.rand(120, 5, generator=torch.Generator().manual_seed(0))
    return (x + 1) * torch.tensor([1, 10, 100, 0.1, 3]), (3 * x[:, 1]).long()


@pytest.fixture(scope="session")
def fit(table):
    def network(head, backbone=None, x=table[0], y=table[1]):
        kind = "table" if x.ndim == 2 else "images"
        schema = Schema(kind, "classification", ["ant", "bee", "café"], tuple(x.shape[1:]))
        network = Network(backbone or Identity(), head, schema).eval()
        network.fit_scaling(x)
        head.initialize(Examples.of(x, y).mapped(network.embed).in_memory())
        return network

    return network


@pytest.fixture(scope="session")
def shipped(fit):
    @cache
    def network(name):
        return fit(small_head(name))

    return network


@pytest.fixture(params=HEADS)
def network(request, shipped):
    """A small trained network for each shipped head."""
    return shipped(request.param)
