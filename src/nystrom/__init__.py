"""Kernel heads on neural backbones."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from os import PathLike
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nystrom.examples import Examples
    from nystrom.model.network import Network

__all__ = ["Examples", "load"]
__version__ = "0.1.0"

_PACKAGES = ("backbones", "estimators", "features", "heads", "kernels", "landmarks", "ops", "solvers", "training")


def load(checkpoint: str | PathLike[str], *, allow_import: Sequence[str] = ()) -> Network:
    """Return the model in a checkpoint file, in evaluation mode on the CPU.

    Args:
        checkpoint: A file written by ``nystrom fit``.
        allow_import: Packages besides ``nystrom`` whose classes the checkpoint may name.
    """
    from nystrom.core.checkpoints import read_checkpoint
    from nystrom.model.network import restore_network

    return restore_network(read_checkpoint(checkpoint), allow_import)


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which ``nystrom --help`` must not pay.
    if name in _PACKAGES:
        return importlib.import_module(f"nystrom.{name}")
    if name == "Examples":
        return importlib.import_module("nystrom.examples").Examples
    raise AttributeError(f"module 'nystrom' has no attribute {name!r}")
