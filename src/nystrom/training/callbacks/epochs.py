"""How long to train."""

import math
from typing import Any

from lightning import Callback, Trainer

from nystrom.model.network import Network
from nystrom.training.callbacks.best_model import BestModelCallback


def usual_epochs(network: Network, steps: int, *, validates: bool) -> int:
    """Return the number of epochs, of ``steps`` each, for a user who does not say."""
    backbone, head = network.backbone, network.head
    if backbone.trainable:
        return 10 if backbone.pretrained else min(max(math.ceil(6000 / steps), 8), 40)
    if not head.solved:
        return min(max(math.ceil(3000 / steps), 5), 300)
    # A step multiplies an adaptive W by every output, so many classes can afford fewer steps.
    work = sum(parameter.numel() for parameter in head.parameters()) * len(head.output_scale)
    affordable = min(600, 7.5e10 / max(work, 1))
    # Without validation rows nothing could show that steps beat the closed form.
    return min(math.ceil(affordable / steps), 8) if head.refinable and validates else 0


class UsualEpochsCallback(Callback):
    """Sets ``max_epochs`` once the start has shown what kind of model there is."""

    def on_fit_start(self, trainer: Trainer, module: Any) -> None:
        steps, validates = len(module.feed.batches("train")), "val" in module.feed.inputs
        trainer.fit_loop.max_epochs = usual_epochs(module.network, steps, validates=validates)


class EarlyStoppingCallback(Callback):
    """Stops when the best model, which may be the start, has not been beaten for the module's ``patience``."""

    def __init__(self, best: BestModelCallback) -> None:
        self.best = best

    def on_validation_end(self, trainer: Trainer, module: Any) -> None:
        if self.best.waited >= (module.patience or max(5, (trainer.max_epochs or 0) // 3)):
            trainer.should_stop = True
