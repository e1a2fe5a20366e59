"""The shipped heads that the package itself falls back on. A test holds each equal to its config."""

from typing import Literal

from nystrom.features import Nystrom
from nystrom.heads.ensemble import EnsembleHead
from nystrom.heads.gaussian_process import GaussianProcessHead
from nystrom.heads.growing import GrowingHead
from nystrom.heads.linear import LinearHead
from nystrom.heads.robust import RobustHead
from nystrom.heads.table import TableHead
from nystrom.heads.trees import BoostedTreesHead
from nystrom.kernels import ColumnMetric, Gaussian, Linear, PowerExponential, Sum
from nystrom.landmarks import Automatic
from nystrom.solvers import MetricLearning, Refinement, Ridge

Preset = Literal["fast", "balanced", "best"]

#: The bandwidth, relative to the data, at which landmarks under a projection start.
PROJECTED_SCALE = 8.0


def default_head() -> LinearHead:
    """Return the head of ``configs/head/adaptive_nystrom.yaml``."""
    features = Nystrom(Gaussian(normalize=None), adaptive=True, landmarks=Automatic(), whitening="cholesky")
    return LinearHead(features, Ridge())


def projected_refinement() -> Refinement:
    """Return how ``configs/head/projected.yaml`` is trained."""
    return Refinement(steps=10_000, weight_decay=0.1, noise_factor=1.75)


def preset_head(preset: Preset = "balanced") -> RobustHead:
    """Return the head of ``configs/head/table_PRESET.yaml``."""
    if preset == "fast":
        kernel = GrowingHead(steps=30, batches=4, batch_size=96, anchors=1, max_landmarks=256, all_rows=False)
        return RobustHead(TableHead([BoostedTreesHead(rounds=100, leaves=16, learning_rate=0.2, folds=2), kernel]))
    if preset == "balanced":
        return RobustHead(TableHead([BoostedTreesHead(), GrowingHead()], [_local_kernel(80)]))
    trees = [BoostedTreesHead(1000, learning_rate=0.05), BoostedTreesHead(1000, random_splits=True)]
    wide = [GrowingHead(200, 1, 512, 8, projections=count, max_landmarks=4096, tolerance=0.001) for count in (4, 0)]
    return RobustHead(TableHead([trees[0], wide[0], trees[1], wide[1], _local_kernel(200, 4096, 0.001)]))


def _local_kernel(steps: int, max_landmarks: int = 1024, tolerance: float = 0.004) -> GrowingHead:
    """Return a head that learns from many small neighbourhoods, and so errs in other places than the first does."""
    return GrowingHead(steps, 4, 128, 1, 0.7, projections=0, max_landmarks=max_landmarks, tolerance=tolerance)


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
