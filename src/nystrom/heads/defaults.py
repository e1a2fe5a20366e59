"""The shipped heads that the package itself falls back on. A test holds each equal to its config."""

from nystrom.features import Nystrom
from nystrom.heads.ensemble import EnsembleHead
from nystrom.heads.gaussian_process import GaussianProcessHead
from nystrom.heads.linear import LinearHead
from nystrom.heads.robust import RobustHead
from nystrom.kernels import ColumnMetric, Gaussian, Linear, PowerExponential, Sum
from nystrom.landmarks import Automatic
from nystrom.solvers import MetricLearning, Refinement, Ridge

#: The bandwidth, relative to the data, at which landmarks under a projection start.
PROJECTED_SCALE = 8.0


def default_head() -> LinearHead:
    """Return the head of ``configs/head/adaptive_nystrom.yaml``."""
    features = Nystrom(Gaussian(normalize=None), adaptive=True, landmarks=Automatic(), whitening="cholesky")
    return LinearHead(features, Ridge())


def projected_refinement() -> Refinement:
    """Return how ``configs/head/projected.yaml`` is trained."""
    return Refinement(steps=10_000, weight_decay=0.1, noise_factor=1.75)


def table_head() -> RobustHead:
    """Return the head of ``configs/head/table.yaml``."""
    members = [
        GaussianProcessHead(_table_kernel(), MetricLearning("leave_one_out", 100, 512)),
        GaussianProcessHead(
            _table_kernel(), MetricLearning("likelihood", 80, 384), logistic_rounds=2, square_root=True
        ),
    ]
    return RobustHead(EnsembleHead(members))


def _table_kernel() -> Sum:
    smooth = ColumnMetric(ramps=0, rotate=True, ramp_scale=0.5)
    rough = ColumnMetric(number_scale=1.65, ramp_scale=2.0)
    kernels = [
        PowerExponential(1.0, exponent=1.64, learn_exponent=True, metric=smooth),
        PowerExponential(1.0, exponent=1.0, learn_exponent=True, metric=rough),
        Linear(metric=ColumnMetric()),
    ]
    return Sum(kernels, [1.0, 0.37, 1.0])
