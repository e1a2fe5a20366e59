"""Every path to a kernel value goes through ``kernel.transforms``."""

import pytest
import torch

from nystrom.features import Fastfood, FastNystrom, Nystrom, PseudoLandmarks, RandomFourier
from nystrom.heads import LinearHead
from nystrom.inference import Predictor
from nystrom.kernels import Gaussian
from nystrom.landmarks import Uniform
from nystrom.solvers import Ridge
from tests.samples import overlapping

X, LABELS = overlapping(90)
MAPS = {
    "nystrom": lambda kernel: Nystrom(kernel, 12),
    "fast": lambda kernel: FastNystrom(kernel, 2),
    "products": lambda kernel: PseudoLandmarks(kernel, 6, 8, landmarks=Uniform()),
    "triangles": lambda kernel: PseudoLandmarks(kernel, 6, 8, "triangle", Uniform()),
    "fourier": lambda kernel: RandomFourier(kernel, 16),
    "fastfood": lambda kernel: Fastfood(kernel, 2),
}


class Stretch(torch.nn.Module):
    def forward(self, x):
        return x * x.new_tensor([4.0, 1.0, 0.25, 0.0])


class Stretched(Gaussian):
    @property
    def transforms(self):
        return [*super().transforms, Stretch()]


@pytest.mark.parametrize("make", MAPS.values(), ids=MAPS)
def test_a_further_transform_equals_transforming_the_rows_first(make):
    head = LinearHead(make(Stretched(scale=1.0)), Ridge(0.1)).initialize(X, LABELS).eval()
    plain = LinearHead(make(Gaussian(scale=1.0)), Ridge(0.1)).initialize(Stretch()(X), LABELS).eval()
    x = overlapping(seed=1)[0]
    wanted = plain(Stretch()(x)).detach()
    torch.testing.assert_close(head(x), wanted, atol=1e-2, rtol=0)
    torch.testing.assert_close(torch.from_numpy(Predictor(head).scores(x.numpy())), wanted, atol=1e-2, rtol=0)
