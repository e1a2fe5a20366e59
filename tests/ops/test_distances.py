import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.ops import distances, reference
from nystrom.ops.cpu.distances import suits_harmonic
from nystrom.ops.distances import chi2_distances, manhattan_distances, squared_distances

OPS = {"squared": squared_distances, "manhattan": manhattan_distances, "chi2": chi2_distances}
SHAPES = [
    ((1, 1), (1, 1)),
    ((71, 19), (13, 19)),
    ((8, 3), (16, 3)),
    ((512, 5, 1), (512, 9, 1)),
    ((2, 1, 6, 4), (3, 7, 4)),
    ((6, 10), (2, 7, 10)),
]

each_distance = pytest.mark.parametrize("distance", OPS)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def naive(distance, x, z):
    x, z = x.double()[..., :, None, :], z.double()[..., None, :, :]
    if distance == "chi2":
        return ((x - z) ** 2 / torch.where(x + z == 0, 1, x + z)).sum(-1)
    return ((x - z).abs() ** (2 if distance == "squared" else 1)).sum(-1)


def sparse(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype).relu().requires_grad_()


@each_distance
@pytest.mark.parametrize("plain", [False, True], ids=["tuned", "reference"])
@pytest.mark.parametrize(("left", "right"), SHAPES)
def test_values_and_gradients_equal_the_formula(distance, plain, left, right):
    x, z = sparse(*left), sparse(*right)
    found, wanted = (reference.DISTANCES if plain else OPS)[distance](x, z), naive(distance, x, z).float()
    upstream = torch.randn_like(found)
    torch.testing.assert_close(found, wanted, atol=1e-5, rtol=1e-5)
    grads = [torch.autograd.grad(result, (x, z), upstream) for result in (found, wanted)]
    torch.testing.assert_close(*grads, atol=1e-4, rtol=1e-4)


@each_distance
def test_gradcheck(distance):
    x, z = ((torch.rand(2, rows, 3, dtype=torch.float64) + 0.1).requires_grad_() for rows in (5, 9))
    assert torch.autograd.gradcheck(OPS[distance], (x, z), fast_mode=True)
    assert torch.autograd.gradcheck(OPS[distance], (x, z.detach()), fast_mode=True)
    assert torch.autograd.gradcheck(OPS[distance], (x.detach()[0], z[0]), fast_mode=True)


@each_distance
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision_is_summed_in_float32(distance, dtype):
    x, z = (torch.rand(6, 300) * 200).to(dtype), (torch.rand(4, 300) * 200).to(dtype)
    with torch.autocast("cpu", dtype):
        torch.testing.assert_close(OPS[distance](x, z), naive(distance, x, z).float(), atol=0, rtol=1e-5)


@each_distance
def test_features_near_ten_thousand(distance):
    x = 10_000 + torch.randn(130, 64)
    found, wanted = OPS[distance](x, x), naive(distance, x, x).float()
    assert found.min() >= 0
    torch.testing.assert_close(found, wanted, atol=1e-5 * float(wanted.mean()), rtol=1e-5)


@each_distance
def test_empty_and_strided_inputs(distance):
    z = torch.rand(10, 6).T[:, ::2]
    assert OPS[distance](z[:0], z).shape == (0, 6)
    torch.testing.assert_close(OPS[distance](z[::2], z), naive(distance, z[::2], z).float())


@each_distance
def test_nan_stays_in_its_row(distance):
    x, z = torch.rand(130, 64), torch.rand(130, 64)
    x[1, 2] = torch.nan
    assert OPS[distance](x, z).isnan().any(1).nonzero().tolist() == [[1]]


@pytest.mark.parametrize("size", [1e-20, 1e-8, 1.0, 1e12, 1e31])
def test_large_chi2_keeps_relative_accuracy(size):
    x, z = torch.randn(150, 131).relu() * size, torch.randn(61, 131).relu() * size
    x[3], x[4], x[7], z[9] = z[5], z[20] * 1.001, 0, 0
    x[100:104] *= 1e-12
    z[40:48] *= 1e-12
    assert suits_harmonic(x[None], z[None])
    torch.testing.assert_close(chi2_distances(x, z), naive("chi2", x, z).float(), atol=0, rtol=2e-5)


def test_chi2_of_zero_rows_is_zero_with_finite_gradients():
    x, z = torch.zeros(2, 5, requires_grad=True), torch.zeros(3, 5, requires_grad=True)
    distances = chi2_distances(x, z)
    distances.sum().backward()
    assert not distances.any() and not x.grad.any() and not z.grad.any()


def test_bad_input_names_the_remedy():
    with pytest.raises(InputError, match=r"found -1.*ReLU"):
        chi2_distances(torch.ones(2, 3), -torch.ones(2, 3))
    with pytest.raises(InputError, match="same d"):
        manhattan_distances(torch.ones(2, 3), torch.ones(2, 4))


@each_distance
def test_exports_with_a_dynamic_batch(distance):
    class Distances(torch.nn.Module):
        def forward(self, x, z):
            return OPS[distance](x, z)

    z = torch.rand(5, 20)
    program = torch.export.export(
        Distances(), (torch.rand(3, 20), z), dynamic_shapes=({0: torch.export.Dim("n")}, None)
    )
    for rows in (1, 40):
        x = torch.rand(rows, 20)
        torch.testing.assert_close(program.module()(x, z), naive(distance, x, z).float())


def test_works_under_torch_func():
    x, z = torch.rand(3, 20), torch.rand(4, 20)
    grads = [torch.func.grad(lambda x, f=f: f(x, z).sum())(x) for f in (chi2_distances, lambda *a: naive("chi2", *a))]
    torch.testing.assert_close(*grads)


@pytest.mark.parametrize(("offset", "skips"), [(0, True), (10_000, False)])
def test_zeros_are_skipped_unless_the_rows_need_centring(offset, skips, monkeypatch):
    monkeypatch.setattr(distances, "_LARGE", 0)
    x, z = ((torch.randn(rows, 37) - 1.2).relu() for rows in (261, 130))
    x[0], z[1] = 0, x[1]
    x[:, 0], z[:, 0] = x[:, 0] + offset, z[:, 0] + offset
    assert distances._skips_zeros(x, z) == skips
    torch.testing.assert_close(squared_distances(x, z).double(), naive("squared", x, z), atol=1e-3, rtol=1e-5)
    assert squared_distances(x.requires_grad_(), z).requires_grad
