"""Heads: ``(n, *shape) -> (n, c)``."""

from nystrom.heads.base import Head
from nystrom.heads.compact import CompactHead
from nystrom.heads.defaults import default_head as default_head
from nystrom.heads.distilled import DistilledHead
from nystrom.heads.ensemble import EnsembleHead
from nystrom.heads.gaussian_process import GaussianProcessHead
from nystrom.heads.linear import LinearHead
from nystrom.heads.local import LocalDeepKernel
from nystrom.heads.partitioned import PartitionedHead
from nystrom.heads.prototypes import Prototypes
from nystrom.heads.robust import RobustHead

__all__ = [
    "CompactHead",
    "DistilledHead",
    "EnsembleHead",
    "GaussianProcessHead",
    "Head",
    "LinearHead",
    "LocalDeepKernel",
    "PartitionedHead",
    "Prototypes",
    "RobustHead",
]
