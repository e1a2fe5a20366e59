"""How scores reach callbacks: as the arguments of a hook, at full precision and with their confusion matrix."""

from typing import Any

from lightning import Callback, LightningModule, Trainer

from nystrom.tasks import Scores


class ScoreCallback(Callback):
    """A callback that is told of scores: those of the start, of each epoch, and of ``validate`` and ``test``."""

    def on_scores(self, trainer: Trainer, module: Any, split: str, scores: Scores) -> None:
        """Take the scores of "train", "val" or "test"."""


class LatestScores(ScoreCallback):
    """Keeps each split's latest scores."""

    def __init__(self) -> None:
        self.scores: dict[str, Scores] = {}

    def on_scores(self, trainer: Trainer, module: Any, split: str, scores: Scores) -> None:
        self.scores[split] = scores


def listeners(module: LightningModule) -> list[ScoreCallback]:
    callbacks = module.trainer.callbacks  # type: ignore[attr-defined]
    return [callback for callback in callbacks if isinstance(callback, ScoreCallback)]


def epochs_done(trainer: Trainer) -> int:
    """Return the epochs behind the scores that are being published: 0 for those of the start."""
    return trainer.current_epoch + bool(trainer.global_step)
