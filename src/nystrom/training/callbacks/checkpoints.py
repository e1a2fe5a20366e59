"""Saving while training goes on."""

import time
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer

from nystrom.core.checkpoints import BEST, LAST, is_finite
from nystrom.core.messages import warn
from nystrom.training.callbacks.best_model import BestModelCallback

#: Checkpoints are spaced so that writing them takes at most this share of the time.
SAVING_SHARE = 0.1


class CheckpointCallback(Callback):
    """Writes the resumable checkpoint and the best weights so far to ``folder``: at the start, and after epochs."""

    def __init__(self, folder: Path, best: BestModelCallback) -> None:
        self.folder, self.best, self._next_save = folder, best, 0.0
        self._diverged = False

    def on_train_start(self, trainer: Trainer, module: Any) -> None:
        if trainer.ckpt_path is None:
            self.save(trainer, module)

    def on_train_epoch_end(self, trainer: Trainer, module: Any) -> None:
        if module.world.broadcast(time.monotonic() >= self._next_save):
            self.save(trainer, module)

    def on_train_end(self, trainer: Trainer, module: Any) -> None:
        self.save(trainer, module)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        if self._diverged:
            warn("Training diverged, so the best weights before that are kept. Lower --model.learning_rate.")

    def save(self, trainer: Trainer, module: Any) -> None:
        """Write both files. Diverged weights end the fit: with the best before them, or else with an error.

        All ranks must call it.
        """
        began = time.monotonic()
        module.prepare_to_score()
        if self.best.has_fitted_weights(module.network) and not is_finite(module.network.state_dict()):
            self._diverged = trainer.should_stop = True
        else:
            trainer.save_checkpoint(self.folder / LAST, weights_only=False)
        with self.best.applied(module.network):
            trainer.save_checkpoint(self.folder / BEST, weights_only=True)
        module.network.train()
        self._next_save = began + (time.monotonic() - began) / SAVING_SHARE
