"""The Triton kernels, on a GPU if there is one and otherwise in Triton's interpreter."""

import importlib
import importlib.util

import pytest
import torch

from nystrom.ops import reference
from nystrom.ops.distances import Distances
from nystrom.ops.transforms import SeededProducts, Transformed

pytestmark = pytest.mark.skipif(not importlib.util.find_spec("triton"), reason="Triton is not installed.")

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def kernels(family):
    return importlib.import_module(f"nystrom.ops.cuda.{family}")


def random(*shape):
    return torch.randn(shape, device=DEVICE).relu().requires_grad_()


def assert_same_with_gradients(found, wanted, inputs):
    upstream = torch.randn_like(wanted)
    pairs = ((result, *torch.autograd.grad(result, inputs, upstream)) for result in (found, wanted))
    torch.testing.assert_close(*pairs, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("distance", reference.DISTANCES)
@pytest.mark.parametrize(("batches", "n", "m", "d"), [(1, 66, 3, 34), (2, 3, 65, 1)])
def test_distances(distance, batches, n, m, d):
    x, z = random(batches, n, d), random(batches, m, d)
    found = Distances.apply(x, z, distance, kernels("distances"))
    assert_same_with_gradients(found, reference.DISTANCES[distance](x, z), (x, z))


@pytest.mark.parametrize("name", reference.TRANSFORMS)
def test_transforms(name):
    x = random(2, 128)
    found = Transformed.apply(x, name, False, kernels("transforms"))
    assert_same_with_gradients(found, reference.TRANSFORMS[name](x), x)


@pytest.mark.parametrize("name", reference.TRANSFORMS)
@pytest.mark.parametrize("rows", [21, 64])
def test_seeded_products(name, rows):
    x, seeds = random(2, 50), random(3, 64)
    found = SeededProducts.apply(x, seeds, name, rows, kernels("transforms"))
    assert_same_with_gradients(found, reference.seeded_products(x, seeds, name, rows), (x, seeds))
