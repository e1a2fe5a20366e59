"""Keeping the best model: early stopping, checkpoints, and saving when told to stop."""

import math
import time
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from lightning import Callback, Trainer
from lightning.pytorch.plugins.io import CheckpointIO
from torch import Tensor

from nystrom.core.checkpoints import read_checkpoint, write_checkpoint
from nystrom.core.errors import InputError
from nystrom.core.signals import handle_stops, interrupt
from nystrom.training.module import KernelModule
from nystrom.training.store import BEST, LAST

#: Checkpoints are spaced so that writing them takes at most this share of the time.
SAVING_SHARE = 0.1


class AtomicCheckpoints(CheckpointIO):
    """Writes beside the target and renames, and reads nothing but tensors and plain data."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None) -> None:
        write_checkpoint(checkpoint, path)

    def load_checkpoint(self, path: Any, map_location: Any = None, weights_only: bool | None = None) -> dict[str, Any]:
        return read_checkpoint(path)

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink(missing_ok=True)


class Keeper(Callback):
    """Ends a fit with the weights that validated best, the start among them, and calibrates those.

    Attributes:
        folder: Where ``best.ckpt`` and ``last.ckpt`` go; None writes neither.
    """

    def __init__(self, choose_epochs: bool) -> None:
        self.choose_epochs = choose_epochs
        self.folder: Path | None = None
        self._best: dict[str, Tensor] | None = None
        self._best_error, self._best_step, self._waited = math.inf, 0, 0
        self._next_save, self._signal = 0.0, 0

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "error": self._best_error, "step": self._best_step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best, self._best_error, self._best_step = state["best"], state["error"], state["step"]

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        if self.choose_epochs:
            trainer.fit_loop.max_epochs = module.usual_epochs()
        self._trains = trainer.max_epochs != 0
        if "val" in module.data.selections and self._best is None and self._trains:
            module.measure("val")
            self._compare(trainer, module)
        if trainer.ckpt_path is None and self._trains:
            self._save(trainer, module)
        module.network.train()

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        handle_stops(self._remember_signal)

    def _remember_signal(self, number: int, frame: FrameType | None) -> None:
        if self._signal:
            interrupt(number)
        self._signal = number

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        world = module.encoder.world
        stop = self._signal if world.size == 1 else int(world.sum(torch.tensor(float(bool(self._signal)))))
        if stop:
            self._save(trainer, module)
            interrupt(max(world.gather(self._signal)))

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if trainer.sanity_checking:
            return
        self._waited = 0 if self._compare(trainer, module) else self._waited + 1
        if self._waited >= (module.patience or max(5, (trainer.max_epochs or 0) // 3)):
            trainer.should_stop = True

    def _compare(self, trainer: Trainer, module: KernelModule) -> bool:
        error = module.results["val/brier" if module.network.classes else "val/loss"]
        if not error < self._best_error:
            return False
        self._best, self._best_error, self._best_step = _snapshot(module), error, trainer.global_step
        return True

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if self.folder and module.encoder.world.agree(time.monotonic() >= self._next_save):
            self._save(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        handle_stops(interrupt)
        self._save(trainer, module)
        if self._signal:
            interrupt(self._signal)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        module.to(module.encoder.device).settle()
        if self._best:
            module.network.load_state_dict(self._best, strict=False)
        if not all(tensor.isfinite().all() for tensor in module.network.head.state_dict().values()):
            raise InputError("Training diverged: the weights are not finite. Lower --model.learning_rate.")
        if "val" in module.data.selections:
            if self._best_step:
                module.network.head.calibrate(module.examples("val"))
            module.measure("val")
        if self.folder:
            trainer.save_checkpoint(self.folder / BEST, weights_only=True)

    def _save(self, trainer: Trainer, module: KernelModule) -> None:
        if self.folder is None:
            return
        began = time.monotonic()
        module.settle()
        trainer.save_checkpoint(self.folder / LAST, weights_only=False)
        current = _snapshot(module)
        module.network.load_state_dict(self._best or current, strict=False)
        trainer.save_checkpoint(self.folder / BEST, weights_only=True)
        module.network.load_state_dict(current, strict=False)
        module.network.train()
        self._next_save = began + (time.monotonic() - began) / SAVING_SHARE


def _snapshot(module: KernelModule) -> dict[str, Tensor]:
    """Return a copy of all that training can change."""
    changing = ("head.", "backbone.") if module.network.backbone.trainable else "head."
    return {key: value.clone() for key, value in module.network.state_dict().items() if key.startswith(changing)}
