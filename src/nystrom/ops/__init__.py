"""Distances and fast transforms: a plain torch reference each, with tuned CPU and GPU paths behind it."""

from nystrom.ops.distances import chi2_distances
from nystrom.ops.transforms import haar, hadamard

__all__ = ["chi2_distances", "haar", "hadamard"]
