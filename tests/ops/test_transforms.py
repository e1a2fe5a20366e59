import numpy as np
import pytest
import scipy.linalg
import torch

from nystrom.core.errors import InputError
from nystrom.ops import haar, hadamard, reference
from nystrom.ops.transforms import next_power_of_two, seeded_products, transform_matrix

OPS = {"haar": haar, "hadamard": hadamard}

each_transform = pytest.mark.parametrize("name", OPS)
each_path = pytest.mark.parametrize("plain", [False, True], ids=["tuned", "reference"])


def naive(name, width):
    if name == "hadamard":
        return torch.tensor(scipy.linalg.hadamard(width), dtype=torch.float32)
    matrix = np.ones((1, 1))
    while len(matrix) < width:
        matrix = np.vstack([np.kron(matrix, [1, 1]), np.kron(np.eye(len(matrix)), [1, -1])])
    return torch.tensor(matrix, dtype=torch.float32)


def integers(*shape):
    """Sums of small integers are exact in any order, so results can be compared for equality."""
    return torch.randint(-4, 5, shape).float().requires_grad_()


def assert_same_with_gradients(found, wanted, inputs):
    upstream = integers(*found.shape)
    assert torch.equal(found, wanted)
    assert all(map(torch.equal, *(torch.autograd.grad(result, inputs, upstream) for result in (found, wanted))))


@each_transform
@each_path
@pytest.mark.parametrize("width", [1, 2, 32, 64, 128, 256, 512, 2048])
def test_transforms_equal_the_dense_matrix(name, plain, width):
    x, matrix = integers(2, 3, width), naive(name, width)
    assert torch.equal(transform_matrix(name, width), matrix)
    assert_same_with_gradients((reference.TRANSFORMS if plain else OPS)[name](x), x @ matrix.T, x)


@each_transform
@each_path
@pytest.mark.parametrize(("d", "width", "rows"), [(1, 1, 1), (11, 16, 5), (64, 64, 64), (67, 128, 128), (201, 256, 77)])
def test_seeded_products_equal_those_with_explicit_landmarks(name, plain, d, width, rows):
    x, seeds = integers(5, d), integers(3, width)
    landmarks = (naive(name, width)[:rows] * seeds[:, None]).flatten(0, 1)[:, :d]
    found = (reference.seeded_products if plain else seeded_products)(x, seeds, name, rows)
    assert_same_with_gradients(found, x @ landmarks.T, (x, seeds))


@each_transform
def test_gradcheck(name):
    x, seeds = (torch.randn(2, 64, dtype=torch.float64, requires_grad=True) for _ in range(2))
    assert torch.autograd.gradcheck(OPS[name], x, fast_mode=True)
    assert torch.autograd.gradgradcheck(OPS[name], x, fast_mode=True)
    for inputs in (x[:, :50], seeds), (x, seeds.detach()), (x.detach(), seeds):
        assert torch.autograd.gradcheck(lambda *both: seeded_products(*both, name, 40), inputs, fast_mode=True)


@each_transform
@pytest.mark.parametrize("width", [16, 128])
def test_half_precision_empty_and_strided_inputs(name, width):
    x = torch.randn(width, 3).bfloat16().T
    wanted = x.float() @ naive(name, width).T
    with torch.autocast("cpu"):
        torch.testing.assert_close(OPS[name](x), wanted)
    assert OPS[name](x[:0]).shape == (0, width)
    assert seeded_products(x[:0], x, name, 2).shape == (0, 6)


def test_training_may_follow_inference():
    with torch.inference_mode():
        haar(torch.ones(4, dtype=torch.float64))
    haar(torch.ones(4, dtype=torch.float64, requires_grad=True)).sum().backward()


def test_bad_input_names_the_remedy():
    with pytest.raises(InputError, match="Pad with zeros to 1024"):
        hadamard(torch.ones(784))
    with pytest.raises(InputError, match="Did you mean 'haar'"):
        transform_matrix("har", 4)
    for d, rows in (65, 1), (64, 65), (64, 0):
        with pytest.raises(InputError, match="from 1 to D"):
            seeded_products(torch.ones(2, d), torch.ones(1, 64), "haar", rows)


def test_next_power_of_two():
    assert [next_power_of_two(width) for width in (1, 2, 3, 784, 1024)] == [1, 2, 4, 1024, 1024]


def test_compiles_as_one_graph():
    def both(x):
        return seeded_products(hadamard(x), x[:2], "haar", 9)

    x = integers(5, 128)
    assert torch.equal(torch.compile(both, backend="eager", fullgraph=True)(x), both(x))
