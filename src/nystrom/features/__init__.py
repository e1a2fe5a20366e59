"""Feature maps: ``(n, *shape) -> (n, q)``."""

from nystrom.features.base import FeatureMap, approximation_error
from nystrom.features.composite import Concat, Sequential
from nystrom.features.dense import Dense, Plain
from nystrom.features.fast_nystrom import FastNystrom
from nystrom.features.nystrom import Nystrom
from nystrom.features.pseudo import PseudoLandmarks
from nystrom.features.random import Fastfood, RandomFourier

__all__ = [
    "Concat",
    "Dense",
    "FastNystrom",
    "Fastfood",
    "FeatureMap",
    "Nystrom",
    "Plain",
    "PseudoLandmarks",
    "RandomFourier",
    "Sequential",
    "approximation_error",
]
