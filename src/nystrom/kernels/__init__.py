"""Kernels: ``(..., n, d), (..., m, d) -> (..., n, m)``."""

from nystrom.kernels.base import Kernel
from nystrom.kernels.base import ScaledKernel as ScaledKernel
from nystrom.kernels.column_metric import ColumnMetric
from nystrom.kernels.distance import Chi2, DistanceKernel, Gaussian, Laplacian, PowerExponential
from nystrom.kernels.dot_product import ArcCosine, DotProductKernel, Linear, Polynomial
from nystrom.kernels.metrics import Metric, Projection
from nystrom.kernels.sum import Sum

__all__ = [
    "ArcCosine",
    "Chi2",
    "ColumnMetric",
    "DistanceKernel",
    "DotProductKernel",
    "Gaussian",
    "Kernel",
    "Laplacian",
    "Linear",
    "Metric",
    "Polynomial",
    "PowerExponential",
    "Projection",
    "Sum",
]
