"""The LightningModule: a backbone, a head, and the epochs between a fit's start and its finish."""

import math
from dataclasses import replace
from typing import Any, Literal

import torch
from lightning import LightningModule
from torch import Tensor

from nystrom.backbones import Backbone, Identity
from nystrom.backbones.defaults import backbone_for
from nystrom.core.checkpoints import KEY, check_finite
from nystrom.core.errors import InputError, check_choice, check_count, check_positive
from nystrom.core.precision import float32_backward
from nystrom.core.process_group import ProcessGroup
from nystrom.core.spec import Configurable
from nystrom.data import Schema
from nystrom.examples import Examples
from nystrom.features.whitened import without_held_mixings
from nystrom.heads import Head, default_head
from nystrom.heads.defaults import table_head
from nystrom.inference import Predictor
from nystrom.model.evidence import Evidence
from nystrom.model.fitting import Encode, FitOptions, finish, refit, start
from nystrom.model.network import Network, restore_network
from nystrom.model.unusual import report_far_rows
from nystrom.solvers.optimizers import one_cycle, parameter_groups
from nystrom.tasks import Scores
from nystrom.training.assessing import assess
from nystrom.training.batches import Batch, augment
from nystrom.training.callbacks.scores import listeners
from nystrom.training.datamodule import DataModule
from nystrom.training.encoder import Encoder
from nystrom.training.feed import Feed
from nystrom.training.outputs import Outputs

OUTPUT_SCALE = "network.head.output_scale"


class KernelModule(Configurable, LightningModule):
    """A backbone joined to a head. All sizes come from the DataModule when fitting starts.

    Under any Trainer, ``fit`` starts from the closed form and ends with a calibrated model.

    Args:
        backbone: Left out: none for numbers, frozen MiniLM for texts, LeNet for small grey images, and frozen DINOv2
            for other images.
        head: Left out, that of head/table for tables, and otherwise adaptive Nyström.
        learning_rate: Adam's peak rate for the head. After a closed-form start it is scaled to each parameter.
            Left out, 1e-3, or the usual rate of a backbone that is trained from scratch.
        backbone_learning_rate: The same for a trained backbone. Left out, 2e-5 if it is pretrained, 7e-5 within a
            table or for texts, and otherwise 3e-3, or 1e-2 for LeNet.
        weight_decay: Decoupled weight decay.
        schedule: "cycle" warms up and then falls along a cosine.
        patience: Stop after this many epochs without a better validation score. Left out, 5 or a third of all.
        class_weight: "balanced", or one weight for each class in sorted order.
        class_prior: The classes' shares among unlabelled rows, where known: "uniform", or one for each class.
        use_unlabeled: Spread the labels over unlabelled rows, where there are any.
        refit: After scoring, solve head/table again with the rows that were held out by default.
        metric: What chooses the epoch, and what tune and compare go by: accuracy, balanced_accuracy, macro_f1, auc,
            average_precision, loss or brier; for regression r2, rmse, mae or loss; for several labels also micro_f1.
        assess: End by keeping what estimates, coverage, novelty and explanations need, which includes training rows.
    """

    network: Network
    feed: Feed

    def __init__(
        self,
        backbone: Backbone | None = None,
        head: Head | None = None,
        learning_rate: float | None = None,
        backbone_learning_rate: float | None = None,
        weight_decay: float = 0.0,
        schedule: Literal["cycle", "constant"] = "cycle",
        patience: int | None = None,
        class_weight: Literal["balanced"] | list[float] | None = None,
        class_prior: Literal["uniform"] | list[float] | None = None,
        use_unlabeled: bool = True,
        refit: bool = True,
        metric: str | None = None,
        assess: bool = True,
    ) -> None:
        super().__init__()
        check_positive("model.learning_rate", learning_rate)
        check_positive("model.backbone_learning_rate", backbone_learning_rate, zero=True)
        check_positive("model.weight_decay", weight_decay, zero=True)
        check_choice("model.schedule", schedule, ["cycle", "constant"])
        check_count("model.patience", patience)
        # Until setup makes the network they stay in a tuple, out of the state dict.
        self.parts, self.refit, self.metric, self.assess = (backbone, head), refit, metric, assess
        self.learning_rate, self.backbone_learning_rate = learning_rate, backbone_learning_rate
        self.weight_decay, self.schedule, self.patience = weight_decay, schedule, patience
        self.class_weight, self.class_prior, self.use_unlabeled = class_weight, class_prior, use_unlabeled
        #: The latest value of each metric, for the user to read. Callbacks get theirs through ``on_scores``.
        self.results: dict[str, float] = {}
        # Whether steps have changed the weights since their temperature was set.
        self._trained = False
        self._data_signature: str | None = None
        self._losses: list[Tensor] = []

    @property
    def world(self) -> ProcessGroup:
        return ProcessGroup(self.trainer.global_rank, self.trainer.world_size)

    # The start and the finish

    def setup(self, stage: str) -> None:
        self.data: DataModule = self.trainer.datamodule  # type: ignore[attr-defined]
        fresh = not hasattr(self, "network")
        if fresh and stage != "fit":
            raise InputError("The module is not trained. Fit it first, or use KernelModule.load_from_checkpoint.")
        if fresh:
            self.network = self.blank_network(self.data)
        soft_labels = self.feed.soft_labels if hasattr(self, "feed") else None
        self.feed = self.data.serve(self._encoder(), predict=stage == "predict")
        self.feed.class_weight, self.feed.soft_labels = self.class_weight, soft_labels
        self.network.task.choose_metric(self.metric)
        if fresh:
            self._start()
        if stage == "fit":
            self._data_signature = self.data.signature()
        elif stage in ("test", "predict") and stage in self.feed.inputs and self.trainer.is_global_zero:
            report_far_rows(self.network, self.feed.inputs[stage])
        self.network.train(stage == "fit")

    def blank_network(self, data: DataModule, backbone: Backbone | None = None) -> Network:
        """Return the network with its backbone built for ``data``, whose images then come in the backbone's format."""
        data.read_for(self.parts[0])
        inputs = data.dataset.schema.inputs
        backbone = backbone_for(backbone or self.parts[0], inputs).initialize_for(inputs)
        data.use_format(backbone.image_format, backbone.blocks_for(data.dataset.schema.blocks))
        return Network(backbone, self.parts[1] or self.usual_head(data), data.dataset.schema)

    def usual_head(self, data: DataModule) -> Head:
        """Return the head for a user who names none."""
        schema = data.dataset.schema
        plain_table = schema.has_column_stage and isinstance(self.parts[0], Identity | None)
        # One text or image needs no weights between columns, and the Nyström head learns best from spread labels.
        lone_block = len(schema.blocks) == 1 and not schema.columns and schema.to_task().spreads_labels
        return table_head() if plain_table or (schema.blocks and not lone_block) else default_head()

    def _encoder(self) -> Encoder:
        trainer, device = self.trainer, self.trainer.strategy.root_device
        return Encoder(self.network.to(device), device, str(trainer.precision), self.world, trainer.local_rank == 0)

    def _start(self) -> None:
        self.data.rows("train")
        # A frozen backbone with random weights must be the same on every rank before any of them encodes.
        self.world.broadcast_state(self.network.backbone)
        if soft := start(self.network, *self._fit_arguments()):
            self.feed.soft_labels = {"rows": soft.rows, "targets": soft.targets, "weights": soft.weights}

    def _fit_arguments(self) -> tuple[Examples, FitOptions, Encode]:
        inputs = replace(self.feed.inputs["train"], validation=self.feed.inputs.get("val"))
        options = FitOptions(
            self.class_weight, self.class_prior, self.use_unlabeled, self.metric, self.backbone_learning_rate
        )
        return inputs, options, self.feed.encoder.encode

    def on_fit_start(self) -> None:
        # A resumed fit changes the model that any stored evidence is about.
        self.network.evidence = Evidence().to(self.device)
        if listeners(self) and "val" in self.feed.inputs and self.trainer.max_epochs != 0:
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
        validates = "val" in self.feed.inputs and self._kept_outputs("val") is None
        validation = self.feed.examples("val") if validates else None
        finish(self.network, self.metric, trained=self._trained, validation=validation)
        if validates and self.refit and self.data.validates_by_default and self.network.head.gains_from_refit:
            refit(self.network, *self._fit_arguments(), independent=self.data.rows_are_independent)
        self._trained = False
        if self.assess:
            assess(self.network, self.data, self.feed)
        self.to(device)

    @property
    def headline(self) -> str:
        """The metric by which the model is judged."""
        return self.network.task.choose_metric(self.metric, balanced=bool(self.class_weight))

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

    def _outputs(self, batch: Batch) -> Tensor:
        if not len(batch.inputs):
            return batch.inputs.new_empty(0, self.network.task.n_outputs)
        return self.network.head(batch.inputs) if batch.encoded else self.network(batch.inputs)

    def training_step(self, batch: Batch, index: int) -> Tensor:
        head, task = self.network.head, self.network.task
        if self.data.augment:
            batch = batch._replace(inputs=augment(batch.inputs, flip=self.data.mirrors))
        assert batch.targets is not None
        outputs, targets = (
            task.standardize(values, head.output_scale, head.output_shift)
            for values in (self._outputs(batch), batch.targets)
        )
        loss = head.task_loss(outputs, targets, batch.weights, task)
        self._losses.append(loss.detach())
        self._trained = True
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        with float32_backward():
            super().backward(loss, *args, **kwargs)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        if self._scheduler and self._scheduler.last_epoch + 1 < self._scheduler.total_steps:
            self._scheduler.step()

    def on_train_epoch_end(self) -> None:
        if self._losses:
            loss = self.world.broadcast(float(torch.stack(self._losses).mean()))
            self._losses.clear()
            self._publish("train", Scores({"loss": loss}))
            # With few labels an epoch is one step, and logging to nobody would cost as much.
            if self.trainer.progress_bar_callback or self.trainer.loggers:
                self.log("train/loss", loss, prog_bar=True)

    # Scoring and predicting

    def prepare_to_score(self) -> None:
        """Put the network in evaluation mode with fresh landmark features, the same on every rank."""
        # Lightning moves the module to the CPU when a loop ends.
        self.to(self.feed.encoder.device)
        if self.network.backbone.trainable:
            # Each rank's batch norm saw other batches.
            self.world.broadcast_state(self.network.backbone)
        self.network.eval()

    def _kept_outputs(self, split: str) -> Tensor | None:
        return self.network.kept_outputs(self.feed.inputs[split]) if split == "val" else None

    def measure(self, split: str) -> dict[str, float]:
        """Return a split's metrics now, under names such as "val/accuracy". All ranks must call it."""
        return self.score(split).named(split)

    def score(self, split: str) -> Scores:
        """Return a split's scores now, outside any of Lightning's loops. All ranks must call it."""
        self.data.rows(split)
        self.prepare_to_score()
        outputs = Outputs(self._kept_outputs(split))
        with torch.no_grad():
            for batch in self.feed.batches(split):
                outputs.add(self._outputs(batch._replace(inputs=batch.inputs.to(self.network.device))), batch)
        return outputs.score(self.network.task, self.world)

    def on_validation_model_eval(self) -> None:
        self.prepare_to_score()
        self.eval()

    def on_validation_epoch_start(self) -> None:
        self._collected = Outputs(self._kept_outputs("test" if self.trainer.testing else "val"))

    def validation_step(self, batch: Batch, index: int) -> None:
        self._collected.add(self._outputs(batch), batch)

    def on_validation_epoch_end(self) -> None:
        self._report("val")

    on_test_epoch_start, test_step = on_validation_epoch_start, validation_step

    def on_test_epoch_end(self) -> None:
        self._report("test")

    def _report(self, split: str) -> None:
        scores = self._collected.score(self.network.task, self.world)
        for name, value in scores.named(split).items():
            self.log(name, float(value), prog_bar=name == f"val/{self.network.task.headline()}")
        if not self.trainer.sanity_checking:
            self._publish(split, scores)

    def _publish(self, split: str, scores: Scores) -> None:
        self.results |= scores.named(split)
        for callback in listeners(self):
            callback.on_scores(self.trainer, self, split, scores)

    def on_predict_start(self) -> None:
        self._predictor = Predictor.of_network(self.network) if self.device.type == "cpu" else None

    def predict_step(self, batch: Batch, index: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rows' positions, their class indices or targets, and the confidences (NaN for regression)."""
        if self._predictor and len(batch.inputs):
            outputs = torch.from_numpy(self._predictor.scores(batch.inputs.numpy()))
        else:
            outputs = self._outputs(batch).float().cpu()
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
        if "training_scale" in checkpoint and self._trainer and self.trainer.state.fn == "fit":
            checkpoint["state_dict"][OUTPUT_SCALE] = checkpoint["training_scale"]
        if not hasattr(self, "network"):
            self.network = restore_network(checkpoint)
        elif hasattr(self, "feed"):
            self._keep_stored_split(Schema.from_dict(checkpoint[KEY]["schema"]))
            # The backbone's weights are about to change, and with them its key in the feature cache.
            self.feed.encoder, self.feed.soft_labels = replace(self.feed.encoder), checkpoint.get("spread_labels")

    def _keep_stored_split(self, stored: Schema) -> None:
        """A user's own Trainer loads the checkpoint only after ``setup`` has split the data as for a new model."""
        if stored.copies_together != self.network.schema.copies_together:
            self.network.schema = replace(self.network.schema, copies_together=stored.copies_together)
            self.data.keep_copies_together(stored.copies_together)
            self.feed = self.data.serve(self._encoder())
            self.feed.class_weight = self.class_weight
