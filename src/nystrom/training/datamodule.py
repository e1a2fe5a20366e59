"""The LightningDataModule."""

from typing import Any

from lightning import LightningDataModule

from nystrom.fitting.batches import Batches
from nystrom.fitting.data import SplitData


class DataModule(SplitData, LightningDataModule):
    # The settings and their help are those of the base class. The model's backbone decides what a batch holds, so the
    # batches come from the module that is being trained.
    __doc__ = SplitData.__doc__

    @property
    def _module(self) -> Any:
        assert self.trainer is not None
        module: Any = self.trainer.lightning_module
        module.require_network()
        return module

    def train_dataloader(self) -> Batches:
        return self._module.train_dataloader()

    def val_dataloader(self) -> Batches | list[Batches]:
        return self._module.val_dataloader()

    def test_dataloader(self) -> Batches:
        self.rows("test")
        return self._module.feed.batches("test")

    def predict_dataloader(self) -> Batches:
        return self._module.feed.batches("predict")
