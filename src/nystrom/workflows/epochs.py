"""The epochs of a fit, under a Lightning Trainer. Lightning is imported only when one is needed."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from nystrom.core.checkpoints import BEST, write_checkpoint
from nystrom.fitting.encoder import Encoder
from nystrom.fitting.feed import Feed
from nystrom.fitting.fit import Epochs
from nystrom.fitting.settings import ModelSettings
from nystrom.model.network import Network
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.workflows.checkpoints import ACTING

if TYPE_CHECKING:
    from lightning import Callback, Trainer

    from nystrom.tracking.store import Run
    from nystrom.training import DataModule


@dataclass
class TrainerEpochs(Epochs):
    """Trains under the config's ``trainer`` section, keeps the best weights, and records to any run.

    Attributes:
        datamodule: What the Trainer is given. With one, a Trainer runs even for no epochs.
        resumed: The checkpoint that holds the state of the earlier epochs.
        folder: Where checkpoints go, if anywhere.
        provenance: Plain data that they store beside the network's description.
    """

    settings: ModelSettings
    options: dict[str, Any]
    allow_import: Sequence[str] = ()
    callbacks: Sequence[Callback] = ()
    bars: bool = False
    datamodule: DataModule | None = None
    resumed: Path | None = None
    tracked: Run | None = None
    folder: Path | None = None
    provenance: dict[str, Any] = field(default_factory=dict)
    #: The last epoch's training loss, under the name that it is logged by.
    losses: dict[str, float] = field(default_factory=dict)

    @cached_property
    def trainer(self) -> Trainer:
        from nystrom.workflows.trainers import make_trainer

        return make_trainer({"max_epochs": -1, **self.options}, self.callbacks, self.allow_import, bars=self.bars)

    @property
    def uses_trainer(self) -> bool:
        """Whether a Trainer has run, or is needed for its settings or its devices."""
        return "trainer" in vars(self) or bool(self.options or self.datamodule) or torch.cuda.is_available()

    @property
    def requested(self) -> bool:
        return bool(self.options.get("max_epochs")) or self.options.get("max_steps", -1) > 0

    @property
    def is_main(self) -> bool:
        return not self.uses_trainer or self.trainer.is_global_zero

    @property
    def done(self) -> int:
        return self.trainer.current_epoch if self.uses_trainer else 0

    @property
    def max_seconds(self) -> float:
        """The Trainer's ``max_time``, which limits the whole fit."""
        if not self.options.get("max_time"):
            return math.inf
        from nystrom.training.module import max_seconds

        return max_seconds(self.trainer)

    def encoder_for(self, network: Network) -> Encoder:
        """Start any other ranks, and put the network on this rank's device."""
        if not self.uses_trainer:
            return Encoder(network)
        from nystrom.training.module import encoder_under

        strategy = self.trainer.strategy
        if strategy.launcher:
            strategy.launcher.launch(strategy.setup_environment, trainer=self.trainer)
        else:
            strategy.setup_environment()
        return encoder_under(self.trainer, network)

    def run(self, feed: Feed, own: OutOfFold | None) -> OutOfFold | None:
        self._network = feed.network
        chosen = "max_epochs" in self.options or self.options.get("max_steps", -1) != -1
        usual = 0 if chosen else usual_epochs(feed)
        if not (usual or self.uses_trainer):
            return own
        from nystrom.training import KernelModule
        from nystrom.workflows.trainers import record_fit

        if not chosen:
            self.trainer.fit_loop.max_epochs = usual
        record_fit(self.trainer, self.tracked, self.folder, self.provenance)
        module = KernelModule.for_epochs(self.settings, feed, own, self.datamodule)
        self.trainer.fit(module, datamodule=getattr(self.datamodule, "own", self.datamodule), ckpt_path=self.resumed)
        self.losses = {name: value for name, value in module.results.items() if name.startswith("train/")}
        return module.own_predictions

    def save(self, held_out: OutOfFold | None = None) -> None:
        if self.folder is None:
            return
        head = self._network.head
        scale = head.output_scale.clone()
        if held_out:
            # A resumed fit goes back to this scale, so that it is not calibrated twice.
            self.provenance["training_scale"] = scale.cpu()
            head.set_temperature(held_out)
        if self.uses_trainer:
            self.trainer.save_checkpoint(self.folder / BEST, weights_only=True)
        else:
            write_checkpoint(self._network.checkpoint(self.provenance), self.folder / BEST)
        head.output_scale.copy_(scale)
        self.provenance.pop("training_scale", None)

    def for_fold(self) -> TrainerEpochs:
        """Leave out the user's loggers and callbacks, which are about the whole fit."""
        options = {key: value for key, value in self.options.items() if key not in (*ACTING, "enable_progress_bar")}
        return TrainerEpochs(self.settings, options, self.allow_import)


def usual_epochs(feed: Feed) -> int:
    """Return the number of epochs for a user who does not say."""
    backbone, head = feed.network.backbone, feed.network.head
    # Without validation rows nothing could show that steps beat the closed form.
    if head.solved and not backbone.trainable and not (head.refinable and "val" in feed.inputs):
        return 0
    steps = len(feed.batches("train"))
    if backbone.trainable:
        return 10 if backbone.pretrained else min(max(math.ceil(6000 / steps), 8), 40)
    if not head.solved:
        return min(max(math.ceil(3000 / steps), 5), 300)
    # A step multiplies an adaptive W by every output, so many classes can afford fewer steps.
    work = sum(parameter.numel() for parameter in head.parameters()) * len(head.output_scale)
    affordable = min(600, 7.5e10 / max(work, 1))
    return min(math.ceil(affordable / steps), 8)
