"""The Lightning side: the module, the data module, callbacks and the feature cache."""

from nystrom.training.datamodule import DataModule
from nystrom.training.module import KernelModule

__all__ = ["DataModule", "KernelModule"]
