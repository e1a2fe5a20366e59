"""The Lightning side: the module, the data module, and what runs and records them."""

from nystrom.training.datamodule import DataModule
from nystrom.training.module import KernelModule

__all__ = ["DataModule", "KernelModule"]
