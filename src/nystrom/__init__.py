"""Kernel heads on neural backbones."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from nystrom.api import fit, load
    from nystrom.core.messages import NystromWarning
    from nystrom.examples import Examples

__all__ = ["Examples", "NystromWarning", "fit", "load"]
__version__ = "0.1.0"

_PACKAGES = ("backbones", "estimators", "features", "heads", "kernels", "landmarks", "ops", "solvers", "training")
_MODULES = {"Examples": "examples", "NystromWarning": "core.messages", "fit": "api", "load": "api"}


def __getattr__(name: str) -> Any:
    # Importing torch takes seconds, which ``nystrom --help`` must not pay.
    if name in _PACKAGES:
        return importlib.import_module(f"nystrom.{name}")
    if name in _MODULES:
        return getattr(importlib.import_module(f"nystrom.{_MODULES[name]}"), name)
    raise AttributeError(f"module 'nystrom' has no attribute {name!r}")
