import pytest
import torch

from nystrom.ops.linalg import GramSum, inverse_factor, inverse_root, with_jitter

ROWS = torch.randn(9, 5, generator=torch.Generator().manual_seed(0), dtype=torch.float64)


@pytest.mark.parametrize("invert", [inverse_root, lambda gram: inverse_factor(torch.linalg.cholesky(gram))])
def test_whitens_the_matrix(invert):
    gram = ROWS.T @ ROWS
    torch.testing.assert_close(invert(gram).T @ gram @ invert(gram), torch.eye(5).double())


@pytest.mark.parametrize("matrix", [ROWS.T @ ROWS, torch.eye(5).double()], ids=["distinct", "identity"])
def test_gradcheck_of_the_root_even_at_repeated_eigenvalues(matrix):
    assert torch.autograd.gradcheck(lambda a: inverse_root((a + a.T) / 2), matrix.clone().requires_grad_())


@pytest.mark.parametrize("gram", [torch.ones(4, 4), torch.zeros(4, 4)])
def test_a_singular_matrix_has_a_finite_root(gram):
    assert inverse_root(with_jitter(gram, torch.float32)).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_rank_k_updates_add_up(dtype):
    total = GramSum(5, torch.device("cpu"))
    for chunk in ROWS.to(dtype).split(4):
        total.add(chunk)
    torch.testing.assert_close(total.result(), ROWS.T @ ROWS, atol=1e-5, rtol=1e-5)
