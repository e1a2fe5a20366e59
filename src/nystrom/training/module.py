"""The LightningModule: a backbone, a head, and the epochs between a fit's start and its finish."""

import inspect
import math
import time
from dataclasses import replace
from functools import cached_property
from typing import Any, Self

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.callbacks import Timer
from torch import Tensor

from nystrom.core.checkpoints import KEY, check_finite
from nystrom.core.clock import seconds_left, time_limit
from nystrom.core.errors import InputError
from nystrom.core.loaders import batch_inputs
from nystrom.core.precision import float32_backward
from nystrom.core.process_group import ProcessGroup
from nystrom.data import Schema
from nystrom.features.whitened import without_held_mixings
from nystrom.fitting.batches import Batch, Batches, augment
from nystrom.fitting.encoder import Encoder
from nystrom.fitting.feed import Feed, Predicted
from nystrom.fitting.fit import finish, start
from nystrom.fitting.settings import ModelSettings
from nystrom.inference import Predictor
from nystrom.model.calibration_data import CalibrationData
from nystrom.model.network import Network, restore_network
from nystrom.model.unusual import report_far_rows
from nystrom.solvers.optimizers import one_cycle, parameter_groups
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.tasks import Scores
from nystrom.training.callbacks.scores import listeners
from nystrom.training.datamodule import DataModule
from nystrom.training.own_data import OwnData

OUTPUT_SCALE = "network.head.output_scale"


class KernelModule(ModelSettings, LightningModule):
    # The settings and their help are those of the base class. Under a user's own Trainer, ``setup`` starts from the
    # closed form and ``on_fit_end`` finishes. The data is a DataModule, or any loaders of (inputs, targets).
    __doc__ = ModelSettings.__doc__

    network: Network
    feed: Feed
    data: DataModule
    #: The head's out-of-fold predictions, for as long as no step has changed it.
    own_predictions: OutOfFold | None = None
    # Whether ``fitting.fit`` starts and finishes, and this module only takes the steps.
    _steps_only = False
    # Whether steps have changed the weights since their temperature was set.
    _trained = False
    _data_signature: str | None = None

    @classmethod
    def for_epochs(cls, settings: ModelSettings, feed: Feed, own: OutOfFold | None, data: DataModule | None) -> Self:
        """Return a module that trains a network which has its start."""
        names = list(inspect.signature(ModelSettings.__init__).parameters)[3:]
        module = cls(**{name: getattr(settings, name) for name in names})
        module.network, module.feed, module.own_predictions = feed.network, feed, own
        module._steps_only = True
        if data:
            module.data = data
        return module

    @cached_property
    def results(self) -> dict[str, float]:
        """The latest value of each metric, for the user to read. Callbacks get theirs through ``on_scores``."""
        return {}

    @property
    def world(self) -> ProcessGroup:
        return ProcessGroup(self.trainer.global_rank, self.trainer.world_size)

    @property
    def headline(self) -> str:
        """The metric by which the model is judged."""
        return self.headline_for(self.network.task)

    # The start and the finish

    def setup(self, stage: str) -> None:
        self._deadline = time.perf_counter() + min(seconds_left(), self.time_limit or math.inf)
        if stage != "fit" and not hasattr(self, "network"):
            return  # The Trainer may yet load its ckpt_path.
        given = self.trainer.datamodule  # type: ignore[attr-defined]
        if stage == "predict" and not isinstance(given, DataModule):
            self.feed = Feed({}, encoder_under(self.trainer, self.network))
        elif not self._steps_only:
            self.data = given if isinstance(given, DataModule) else OwnData.of_trainer(self.trainer, stage)
            self._start_or_serve(stage)
        self.network.train(stage == "fit")

    def require_network(self) -> None:
        if not hasattr(self, "network"):
            raise InputError("The module is not trained. Fit it first, or give the Trainer a ckpt_path.")

    def _start_or_serve(self, stage: str) -> None:
        fresh = not hasattr(self, "network")
        if fresh:
            self.data.read_for(self.parts[0], self.objective)
            self.data.rows("train")
            self.network = self.blank_network(self.data)
        self.headline_for(self.network.task)
        if stage == "fit" and isinstance(self.data, OwnData) and self.network.backbone.trainable:
            self.data.read(self.network.schema).require_validation()
        soft_labels = self.feed.soft_labels if hasattr(self, "feed") else None
        encoder = encoder_under(self.trainer, self.network)
        self.feed = self.data.serve(encoder, self.class_weight, predict=stage == "predict")
        self.feed.soft_labels = soft_labels
        if fresh:
            with time_limit(self.time_limit), time_limit(max_seconds(self.trainer)):
                self.own_predictions = start(self, self.feed)
        if stage == "fit":
            self._data_signature = self.data.signature()
        elif stage in ("test", "predict") and stage in self.feed.inputs and self.trainer.is_global_zero:
            report_far_rows(self.network, self.feed.inputs[stage])

    def on_fit_start(self) -> None:
        if self.trainer.max_epochs != 0:
            # The loss needs logits, and the start must be scored as the epochs will be.
            self.network.head.set_temperature(self.own_predictions)
            self.own_predictions = self.own_predictions and self.own_predictions.calibrated()
            if listeners(self) and "val" in self.feed.inputs:
                self._publish("val", self.score("val"))
        self.network.train()

    def restore(self, weights: dict[str, Tensor], *, trained: bool) -> None:
        """Go back to earlier weights: those of the start, or ``trained`` ones."""
        self.prepare_to_score()
        self.network.load_state_dict(weights, strict=False)
        self._trained = trained

    def on_fit_end(self) -> None:
        device = self.device
        self.prepare_to_score()
        if self._trained:
            self.own_predictions = None
        self._trained = False
        if not self._steps_only:
            finish(self, self.feed, self.own_predictions, self.data)
            self.own_predictions = None
            self.to(device)

    def train_dataloader(self) -> Batches:
        return replace(self.feed.batches("train"), epoch=self.trainer.current_epoch)

    def val_dataloader(self) -> Batches | list[Batches]:
        self.require_network()
        return self.feed.batches("val") if "val" in self.feed.inputs else []

    # Training

    def configure_optimizers(self) -> torch.optim.Optimizer:
        backbone, head = self.network.backbone, self.network.head
        scratch = backbone.trainable and not backbone.pretrained
        head_rate, rate = (backbone.scratch_rate,) * 2 if scratch else (1e-3, 2e-5)
        rate = rate if self.backbone_learning_rate is None else self.backbone_learning_rate
        groups = parameter_groups(head, self.learning_rate or head_rate) + parameter_groups(backbone, rate)
        fused = self.trainer.precision == "32-true"
        return torch.optim.AdamW(groups, weight_decay=self.weight_decay, fused=fused)

    def on_train_start(self) -> None:
        self._losses: list[Tensor] = []
        # Steps change the model that any stored calibration data is about. A refitted head could not replace it.
        if self.feed.kept_outputs("val") is None:
            self.network.evidence = CalibrationData().to(self.device)
        # The schedule is made after any checkpoint was read, because a resumed run may have another length.
        steps = self.trainer.estimated_stepping_batches
        cycles = self.schedule == "cycle" and 0 < steps < math.inf
        self._scheduler = one_cycle(self.trainer.optimizers[0], int(steps), self.global_step) if cycles else None
        for group in () if cycles else self.trainer.optimizers[0].param_groups:
            group["lr"] = group.get("peak", group["lr"])

    def on_train_epoch_start(self) -> None:
        self.network.train()

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    def training_step(self, batch: Any, index: int) -> Tensor:
        head, task = self.network.head, self.network.task
        if not isinstance(batch, Batch):
            batch = self._own_batch(batch)
        if self.feed.augment:
            batch = batch._replace(inputs=augment(batch.inputs, flip=self.feed.mirrors))
        assert batch.targets is not None
        outputs = task.standardize_outputs(self.feed.outputs(batch), head.output_scale, head.output_shift)
        targets = task.standardize(batch.targets, head.output_scale, head.output_shift)
        loss = head.task_loss(outputs, targets, batch.weights, task)
        self._losses.append(loss.detach())
        self._trained = True
        return loss

    def _own_batch(self, batch: Any) -> Batch:
        assert isinstance(self.data, OwnData)
        train, class_weights = self.feed.inputs["train"], None
        if self.class_weight:
            class_weights = train.task.class_weights(self.class_weight, train.require_targets())
        return self.data.training_batch(batch, self.network.schema, class_weights)

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with float32_backward():
            super().backward(loss, *args, **kwargs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self._scheduler and self._scheduler.last_epoch + 1 < self._scheduler.total_steps:
            self._scheduler.step()

    def on_train_batch_end(self, *arguments: Any) -> None:
        left = self._deadline - time.perf_counter()
        if math.isfinite(left) and self.world.broadcast(left < 0):
            self.trainer.should_stop = True

    def on_train_epoch_end(self) -> None:
        if self._losses:
            loss = self.world.broadcast(float(torch.stack(self._losses).mean()))
            self._losses.clear()
            self._publish("train", Scores({"loss": loss}))
            # With few labels an epoch is one step, and logging to nobody would cost as much.
            if self.trainer.progress_bar_callback or self.trainer.loggers:
                self.log("train/loss", loss, prog_bar=True, sync_dist=True)

    # Scoring and predicting

    def prepare_to_score(self) -> None:
        """Put the network in evaluation mode with fresh landmark features, the same on every rank."""
        # Lightning moves the module to the CPU when a loop ends.
        self.to(self.feed.encoder.device)
        if self.network.backbone.trainable:
            # Each rank's batch norm saw other batches.
            self.world.broadcast_state(self.network.backbone)
        self.network.eval()

    def measure(self, split: str) -> dict[str, float]:
        """Return a split's metrics now, under names such as "val/accuracy". All ranks must call it."""
        return self.score(split).named(split)

    def score(self, split: str) -> Scores:
        """Return a split's scores now, outside any of Lightning's loops. All ranks must call it."""
        if split not in self.feed.inputs:
            self.data.rows(split)
        self.prepare_to_score()
        return self.feed.score(split)

    def on_validation_model_eval(self) -> None:
        self.require_network()
        self.prepare_to_score()
        self.eval()

    def on_validation_epoch_start(self) -> None:
        self.require_network()
        self._predicted: list[Predicted] = []

    def validation_step(self, batch: Any, index: int) -> None:
        # A user's own loader was read whole, and is scored from that: a distributed sampler would repeat some rows.
        if isinstance(batch, Batch):
            self._predicted.append((batch.positions, self.feed.outputs(batch).cpu()))

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def _report(self, split: str) -> None:
        scores = self.feed.score(split, self._predicted or None)
        for name, value in scores.named(split).items():
            self.log(name, float(value), prog_bar=name == f"val/{self.network.task.headline()}", sync_dist=True)
        if not self.trainer.sanity_checking:
            self._publish(split, scores)

    def _publish(self, split: str, scores: Scores) -> None:
        self.results |= scores.named(split)
        for callback in listeners(self):
            callback.on_scores(self.trainer, self, split, scores)

    def on_predict_start(self) -> None:
        self.require_network()
        self._predictor = Predictor.of_network(self.network) if self.device.type == "cpu" else None

    def predict_step(self, batch: Any, index: int) -> tuple[Tensor, ...]:
        """Return the rows' class indices or targets, and the confidences (NaN for regression).

        The rows' positions come first for a batch of our DataModule. A user's own is inputs, or (inputs, targets).
        """
        if not isinstance(batch, Batch):
            predicted, confidences = self.network.task.decode(self.network(batch_inputs(batch)).float().cpu())
            # Several labels are 1 and -1 inside, and 1 and 0 in a user's batches.
            return (predicted > 0).long() if self.network.task.name == "multilabel" else predicted, confidences
        if self._predictor and len(batch.inputs):
            outputs = torch.from_numpy(self._predictor.scores(batch.inputs.numpy()))
        else:
            outputs = self.feed.outputs(batch).float().cpu()
        return batch.positions.cpu(), *self.network.task.decode(outputs)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        check_finite(checkpoint["state_dict"])
        checkpoint["state_dict"] = without_held_mixings(self, checkpoint["state_dict"])
        checkpoint[KEY] = self.network.description()
        if self._data_signature:
            checkpoint[KEY]["data_signature"] = self._data_signature
        if "optimizer_states" in checkpoint:
            checkpoint["spread_labels"] = self.feed.soft_labels
        if self._trained and "val" in self.feed.inputs and not listeners(self):
            self._calibrate_copy(checkpoint)
        # With these, a file of weights alone can be resumed too.
        checkpoint.setdefault("optimizer_states", [])
        checkpoint.setdefault("lr_schedulers", [])

    def _calibrate_copy(self, checkpoint: dict[str, Any]) -> None:
        """A user's own Trainer saves between epochs, and that file is their model. Training goes on uncalibrated."""
        head, training = self.network.head, self.network.training
        self.prepare_to_score()
        checkpoint["training_scale"] = head.output_scale.clone()
        head.calibrate(self.feed.examples("val"))
        checkpoint["state_dict"][OUTPUT_SCALE] = head.output_scale.clone()
        head.output_scale.copy_(checkpoint["training_scale"])
        self.network.train(training)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        uncalibrated = checkpoint.get("training_scale", checkpoint[KEY].get("training_scale"))
        if uncalibrated is not None and self._trainer and self.trainer.state.fn == "fit":
            checkpoint["state_dict"][OUTPUT_SCALE] = uncalibrated
        if not hasattr(self, "network"):
            self.network = restore_network(checkpoint, backbone=self.parts[0])
            if self._trainer and self.trainer.state.fn:
                self.setup(self.trainer.state.fn)
        elif hasattr(self, "feed"):
            self.own_predictions = None
            self._keep_stored_split(Schema.from_dict(checkpoint[KEY]["schema"]))
            # The backbone's weights are about to change, and with them its key in the feature cache.
            self.feed.encoder, self.feed.soft_labels = replace(self.feed.encoder), checkpoint.get("spread_labels")

    def _keep_stored_split(self, stored: Schema) -> None:
        """A user's own Trainer loads the checkpoint only after ``setup`` has split the data as for a new model."""
        if stored.copies_together != self.network.schema.copies_together:
            self.network.schema = replace(self.network.schema, copies_together=stored.copies_together)
            self.data.keep_copies_together(stored.copies_together)
            self.feed = self.data.serve(encoder_under(self.trainer, self.network), self.class_weight)


def max_seconds(trainer: Trainer) -> float:
    """Return what is left of a Trainer's ``max_time``."""
    timers = [each for each in trainer.callbacks if isinstance(each, Timer)]  # type: ignore[attr-defined]
    return min((left for timer in timers if (left := timer.time_remaining()) is not None), default=math.inf)


def encoder_under(trainer: Trainer, network: Network) -> Encoder:
    """Return the encoder for this rank's device and precision, with the network on that device."""
    device = trainer.strategy.root_device
    world = ProcessGroup(trainer.global_rank, trainer.world_size)
    return Encoder(network.to(device), device, str(trainer.precision), world, writes=trainer.local_rank == 0)
