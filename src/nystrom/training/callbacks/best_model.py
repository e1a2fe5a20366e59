"""Ending a fit with the weights that validated best, and early if they stay the best."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lightning import Callback, Trainer
from torch import Tensor

from nystrom.features.whitened import without_held_mixings
from nystrom.model.network import Network
from nystrom.tasks import Scores
from nystrom.training.callbacks.scores import ScoreCallback


class BestModelCallback(ScoreCallback):
    """Remembers the weights that validated best, the start among them, and restores them when training ends.

    Attributes:
        waited: How many validations in a row have brought no better weights.
    """

    #: Stored checkpoints hold this callback's state under this key.
    state_key = "Keeper"

    def __init__(self) -> None:
        self._best: dict[str, Tensor] | None = None
        self._error, self._step, self.waited = math.inf, 0, 0

    def state_dict(self) -> dict[str, Any]:
        return {"best": self._best, "error": self._error, "step": self._step}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._best, self._error, self._step = state["best"], state["error"], state["step"]

    def on_scores(self, trainer: Trainer, module: Any, split: str, scores: Scores) -> None:
        resumed_start = self._best is not None and not trainer.validating
        if split != "val" or resumed_start:
            return
        metric = module.metric or module.network.task.monitor
        error = -module.network.task.directions[metric] * scores.metrics.get(metric, math.nan)
        self.waited += 1
        if error < self._error:
            self._best, self._error, self._step, self.waited = _snapshot(module.network), error, trainer.global_step, 0

    def has_fitted_weights(self, network: Network) -> bool:
        """Whether the best weights so far are more than a random start."""
        return self._best is not None and (self._step > 0 or network.head.solved)

    @contextmanager
    def applied(self, network: Network) -> Iterator[None]:
        """Within the block, the network has the best weights so far."""
        current = _snapshot(network)
        network.load_state_dict(self._best or current, strict=False)
        yield
        network.load_state_dict(current, strict=False)

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        if self._best:
            module.restore(self._best, trained=self._step > 0)


def _snapshot(network: Network) -> dict[str, Tensor]:
    """Return a copy of the state, but for what cannot change and may be large: a frozen backbone, and a held ``W``."""
    whole = network.state_dict()
    stored = without_held_mixings(network, whole)
    kept = (key for key in whole if network.backbone.trainable or not key.startswith("backbone."))
    return {key: whole[key].clone() for key in kept if stored[key] is whole[key]}


class EarlyStoppingCallback(Callback):
    """Stops when the best model, which may be the start, has not been beaten for the module's ``patience``."""

    def __init__(self, best: BestModelCallback) -> None:
        self.best = best

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if self.best.waited >= (module.patience or max(5, (trainer.max_epochs or 0) // 3)):
            trainer.should_stop = True
