"""Logging a fit's curves. No other module here imports Lightning."""

import time
from typing import Any

from lightning import Trainer

from nystrom.tasks import Scores
from nystrom.tracking.store import Run
from nystrom.training.callbacks.scores import ScoreCallback, epochs_done

#: A write costs about as much for one metric as for hundreds, so they are sent together.
FLUSH_SECONDS = 5


class MlflowCallback(ScoreCallback):
    """Logs the scores of the start as step 0, and those after each epoch as the next steps."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._pending: list[tuple[int, dict[str, float]]] = []
        self._flushed = time.monotonic()

    def on_scores(self, trainer: Trainer, module: Any, split: str, scores: Scores) -> None:
        # A resumed run has its step 0 already.
        if trainer.global_step or trainer.ckpt_path is None:
            self._pending.append((epochs_done(trainer), scores.named(split)))
        if time.monotonic() > self._flushed + FLUSH_SECONDS:
            self._flush()

    def on_fit_end(self, trainer: Trainer, module: Any) -> None:
        self._flush()

    def on_exception(self, trainer: Trainer, module: Any, exception: BaseException) -> None:
        if not isinstance(exception, Exception):
            self._flush()

    def _flush(self) -> None:
        if self._pending:
            self.run.log_metrics(*self._pending)
        self._pending, self._flushed = [], time.monotonic()
