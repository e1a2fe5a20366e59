import pytest
import torch

from nystrom.core.errors import InputError
from nystrom.examples import Examples
from nystrom.features import Nystrom
from nystrom.heads import LinearHead
from nystrom.kernels import Kernel
from nystrom.ops.linalg import cholesky
from nystrom.solvers import Ridge
from nystrom.solvers.moments import gather_moments
from tests.samples import blobs


class Sigmoid(Kernel):
    """Has negative eigenvalues, and does not say so."""

    def evaluate(self, x, z):
        return (0.1 * x @ z.mT).tanh()


@pytest.mark.filterwarnings("error")
def test_a_positive_definite_matrix_gets_no_jitter():
    factor, jitter = cholesky(4 * torch.eye(3).double())
    assert jitter == 0 and torch.equal(factor, 2 * torch.eye(3).double())


def test_a_failure_is_retried_with_little_more_than_it_needs():
    matrix = torch.tensor([[1.0, 2.0], [1.0, -3e-6]], dtype=torch.float64).diag_embed()
    with pytest.warns(UserWarning, match="Cholesky.*retried"):
        factor, jitter = cholesky(matrix)
    assert 3e-6 < jitter < 3e-5
    torch.testing.assert_close(factor @ factor.mT, matrix + jitter * torch.eye(2), atol=1e-12, rtol=0)


def test_a_matrix_that_is_not_finite_is_refused():
    with pytest.raises(InputError, match="not finite"):
        cholesky(torch.full((2, 2), torch.nan).double())


def test_the_ridge_system_is_retried_with_a_notice(caplog):
    x, y = blobs()
    moments = gather_moments(Examples.of(torch.cat([x, x], 1), y))
    moments.gram.diagonal().sub_(1e-4)
    with caplog.at_level("INFO", "nystrom"), pytest.warns(UserWarning, match="Cholesky"):
        assert moments.factor(0.0, None).isfinite().all()
    assert "retried" in caplog.text and moments.noise > 1e-4


@pytest.mark.parametrize("whitening", ["symmetric", "cholesky"])
def test_a_retried_whitening_still_matches_its_penalty(whitening):
    x, y = blobs()
    with pytest.warns(UserWarning, match="positive definite"):
        head = LinearHead(Nystrom(Sigmoid(), 20, whitening=whitening), Ridge()).initialize(x, y)
    mixing = head.features.mixing.double()
    torch.testing.assert_close(mixing.T @ head.features.penalty() @ mixing, torch.eye(20).double(), atol=1e-4, rtol=0)
    assert torch.equal(head(x).argmax(1), y)


def test_conjugate_gradients_leave_an_absent_class_at_zero():
    x, y = blobs(200)
    data = Examples.of(x.double(), torch.where(y == 2, 3, y))
    iterated, direct = (Ridge(1.0, method=method).solve(data) for method in ("cg", "direct"))
    assert not iterated.weight[:, 2].any()
    torch.testing.assert_close(iterated.weight, direct.weight, atol=1e-3, rtol=0)
