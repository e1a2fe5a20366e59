"""A user's own DataLoaders or LightningDataModule, read once for the landmarks, the closed form and the calibration."""

from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import Any

import torch
from lightning import LightningDataModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import DataLoader

from nystrom.core.errors import InputError
from nystrom.core.hashing import hash_rows
from nystrom.core.loaders import batch_inputs, each_batch, split_batch
from nystrom.core.messages import warn
from nystrom.core.precision import widened
from nystrom.data import Dataset, Rows, Schema, encode_batch_targets, read_loaders
from nystrom.data.tables.table import Table
from nystrom.fitting.batches import Batch
from nystrom.splitting.splitter import SMALL_DATA_FRACTION
from nystrom.training.datamodule import DataModule

Loaders = Mapping[str, Iterable[Any]]


class OwnData(DataModule):
    """The splits of a user's loaders. Those loaders still drive the epochs, with their samplers and augmentation.

    Args:
        loaders: Gives those of "train", "val" and "test" that there are.
        own: The data module that they come from, if any.
    """

    def __init__(self, loaders: Callable[[], Loaders], own: LightningDataModule | None = None) -> None:
        super().__init__(name=type(own).__name__ if own else "DataLoader")
        self.loaders, self.own = loaders, own
        self._warned = False

    @classmethod
    def of_datamodule(cls, own: LightningDataModule) -> "OwnData":
        """Return the splits of a data module that no Trainer has set up."""
        return cls(partial(_set_up, own), own)

    @classmethod
    def of_trainer(cls, trainer: Trainer, stage: str) -> "OwnData":
        """Return the splits that a Trainer was given for a stage."""
        loops_of_stages: dict[str, dict[str, Any]] = {
            "fit": {"train": trainer.fit_loop, "val": trainer.fit_loop.epoch_loop.val_loop},
            "validate": {"val": trainer.validate_loop},
            "test": {"test": trainer.test_loop},
        }
        loops = loops_of_stages[stage]
        # Lightning shows its loaders only after it has wrapped the model, which by then must have its tensors.
        sources = {name: loop._data_source for name, loop in loops.items()}
        given = {
            name: source.dataloader()
            for name, source in sources.items()
            if source.is_defined() and not _is_ours(source)
        }
        if next(iter(loops)) not in given:
            raise InputError(
                f"The Trainer was given no {next(iter(loops))} data. Pass it a DataLoader or a datamodule."
            )
        return cls(lambda: given, trainer.datamodule)  # type: ignore[attr-defined]

    def read_dataset(self, schema: Schema | None, labels_optional: bool) -> Dataset:
        loaders = {name: _single(name, loader) for name, loader in self.loaders().items() if loader not in (None, [])}
        return read_loaders(loaders, schema=schema, objective=self._objective, prepare=self._after_hooks)

    def read_unseen(self, schema: Schema) -> tuple[Rows, Table | None]:
        if self._unseen is None and self.own and is_overridden("predict_dataloader", self.own):
            self.own.setup("predict")
            batches = map(self._after_hooks, each_batch(_single("predict", self.own.predict_dataloader())))
            self._unseen = schema.read(torch.cat([batch_inputs(batch) for batch in batches]))
        return super().read_unseen(schema)

    def _after_hooks(self, batch: Any) -> Any:
        if self.own is None:
            return batch
        return self.own.on_after_batch_transfer(self.own.on_before_batch_transfer(batch, 0), 0)

    def require_validation(self) -> None:
        """Hold rows out however few there are, since nothing else can calibrate a backbone that is trained."""
        if "val" not in self.read().selections:
            self.val_fraction = SMALL_DATA_FRACTION
            self._select(self.dataset)

    def training_batch(self, batch: Any, schema: Schema, class_weights: list[float] | None) -> Batch:
        """Return a batch of the user's loader, in which the rows that were held out for validation have no weight."""
        inputs, targets = split_batch(batch)
        targets = encode_batch_targets(targets, schema)
        weights = torch.ones(len(inputs), device=inputs.device)
        if class_weights:
            weights = weights.new_tensor(class_weights)[targets]
        if "val" in self.selections and "val" not in self.dataset.splits:
            hashes = hash_rows(widened(inputs)).cpu()
            held_out = torch.isin(hashes, self._hashes["val"])
            trained = torch.isin(hashes, self._hashes["train"])
            weights = weights * (trained | ~held_out).to(weights)
            if not (held_out | trained).all() and not self._warned:
                self._warned = True
                warn(
                    "The training loader changes its rows at random, so the validation rows cannot be kept out, and "
                    "confidences may be too high. Give the Trainer a validation loader too."
                )
        return Batch(inputs, targets, weights, torch.arange(len(inputs)), encoded=False)

    @cached_property
    def _hashes(self) -> dict[str, Tensor]:
        return {name: self.examples(name).hashes() for name in ("train", "val")}


def _set_up(own: LightningDataModule) -> Loaders:
    own.prepare_data()
    loaders: dict[str, Any] = {}
    for stage, names in (("fit", ("train", "val")), ("test", ("test",))):
        if defined := [name for name in names if is_overridden(f"{name}_dataloader", own)]:
            own.setup(stage)
            loaders |= {name: getattr(own, f"{name}_dataloader")() for name in defined}
    return loaders


def _is_ours(source: Any) -> bool:
    """Whether a loader would come from ``KernelModule`` itself, and not from a subclass's own hook."""
    hook = getattr(type(source.instance), source.name, None)
    return hook is not None and hook.__module__.startswith("nystrom.")


def _single(name: str, loader: Any) -> Iterable[Any]:
    """Lightning also takes a list or a dict of loaders."""
    members = list(loader.values()) if isinstance(loader, Mapping) else loader
    if not (isinstance(members, list | tuple) and any(isinstance(each, DataLoader) for each in members)):
        return loader
    raise InputError(f"The {name} split has a {type(loader).__name__} of loaders. Give one, as of a ConcatDataset.")
