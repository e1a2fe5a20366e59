"""Stopping on Ctrl-C and SIGTERM. Lightning's own handler exits with 0, and can hang a process group."""

from types import FrameType
from typing import Any

import torch
from lightning import Callback, Trainer

from nystrom.core.signals import handle_stops, interrupt
from nystrom.training.callbacks.checkpoints import CheckpointCallback


class StopAtOnceCallback(Callback):
    """Outside a fit there is nothing to save, so a signal interrupts at once."""

    def on_validation_start(self, trainer: Trainer, pl_module: Any) -> None:
        if trainer.state.fn != "fit":
            handle_stops(interrupt)

    on_test_start = on_predict_start = on_validation_start


class StopAfterStepCallback(Callback):
    """In training, a signal lets the step end and saves. A second one interrupts at once."""

    def __init__(self, checkpoints: CheckpointCallback | None) -> None:
        self.checkpoints, self._signal = checkpoints, 0

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        handle_stops(self._remember)

    def _remember(self, number: int, frame: FrameType | None) -> None:
        if self._signal:
            interrupt(number)
        self._signal = number

    def on_train_batch_end(self, trainer: Trainer, module: Any, *_: Any) -> None:
        world = module.world
        if self._signal if world.size == 1 else world.sum(torch.tensor(float(self._signal))):
            if self.checkpoints:
                self.checkpoints.save(trainer, module)
            interrupt(max(world.gather(self._signal)))

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        handle_stops(interrupt)
        if self._signal:
            interrupt(self._signal)
