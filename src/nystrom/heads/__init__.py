"""Heads: ``(n, *shape) -> (n, c)``."""

from nystrom.heads.base import Head
from nystrom.heads.distilled import DistilledHead
from nystrom.heads.linear import LinearHead
from nystrom.heads.linear import default_head as default_head
from nystrom.heads.local import LocalDeepKernel
from nystrom.heads.partitioned import PartitionedHead
from nystrom.heads.prototypes import Prototypes

__all__ = ["DistilledHead", "Head", "LinearHead", "LocalDeepKernel", "PartitionedHead", "Prototypes"]
