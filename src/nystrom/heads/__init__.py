"""Heads: ``(n, *shape) -> (n, c)``."""

from nystrom.heads.base import Head
from nystrom.heads.compact import CompactHead
from nystrom.heads.defaults import default_head as default_head
from nystrom.heads.distilled import DistilledHead
from nystrom.heads.ensemble import EnsembleHead
from nystrom.heads.gaussian_process import GaussianProcessHead
from nystrom.heads.growing import GrowingHead
from nystrom.heads.linear import LinearHead
from nystrom.heads.local import LocalDeepKernel
from nystrom.heads.offset import OffsetHead
from nystrom.heads.partitioned import PartitionedHead
from nystrom.heads.prototypes import Prototypes
from nystrom.heads.robust import RobustHead
from nystrom.heads.table import TableHead
from nystrom.heads.trees import BoostedTreesHead

__all__ = [
    "BoostedTreesHead",
    "CompactHead",
    "DistilledHead",
    "EnsembleHead",
    "GaussianProcessHead",
    "GrowingHead",
    "Head",
    "LinearHead",
    "LocalDeepKernel",
    "OffsetHead",
    "PartitionedHead",
    "Prototypes",
    "RobustHead",
    "TableHead",
]
