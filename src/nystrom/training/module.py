"""The LightningModule: a backbone, a head, and how they are trained."""

import math
from dataclasses import replace
from typing import Any, Literal

import torch
from lightning import LightningModule
from torch import Tensor
from torchmetrics import Metric

from nystrom.backbones import Backbone, default_backbone
from nystrom.core.checkpoints import KEY
from nystrom.core.errors import InputError, check_choice, check_count, check_positive
from nystrom.core.examples import Examples
from nystrom.core.slots import parameter_groups
from nystrom.core.spec import Configurable
from nystrom.core.world import World
from nystrom.heads import Head, default_head
from nystrom.inference import Predictor
from nystrom.network import Network, restore_network
from nystrom.solvers.refinement import one_cycle
from nystrom.training.batches import Batch, Batches, augment
from nystrom.training.datamodule import DataModule
from nystrom.training.encoder import Encoder
from nystrom.training.metrics import ClassScores, RegressionScores
from nystrom.training.start import start_network


class KernelModule(Configurable, LightningModule):
    """A backbone joined to a head. All sizes come from the DataModule when fitting starts.

    Args:
        backbone: Left out: none for tables, LeNet for small grey images, and frozen DINOv2 for other images.
        head: Left out, adaptive Nyström.
        learning_rate: Adam's peak rate for the head. After a closed-form start it is scaled to each parameter.
            Left out, 1e-3, or the usual rate of a backbone that is trained from scratch.
        backbone_learning_rate: The same for a trained backbone. Left out, 2e-5 if it is pretrained, and otherwise
            3e-3, or 1e-2 for LeNet.
        weight_decay: Decoupled weight decay.
        schedule: "cycle" warms up and then falls along a cosine.
        patience: Stop after this many epochs without a better validation score. Left out, 5 or a third of all.
        class_weight: "balanced", or one weight for each class in sorted order.
        class_prior: The classes' shares among unlabelled rows, where known: "uniform", or one for each class.
        use_unlabeled: Spread the labels over unlabelled rows, where there are any.
    """

    network: Network
    encoder: Encoder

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
    ) -> None:
        super().__init__()
        check_positive("model.learning_rate", learning_rate)
        check_positive("model.backbone_learning_rate", backbone_learning_rate, zero=True)
        check_positive("model.weight_decay", weight_decay, zero=True)
        check_choice("model.schedule", schedule, ["cycle", "constant"])
        check_count("model.patience", patience)
        # Until setup makes the network they stay in a tuple, out of the state dict.
        self.parts = backbone, head or default_head()
        self.learning_rate, self.backbone_learning_rate = learning_rate, backbone_learning_rate
        self.weight_decay, self.schedule, self.patience = weight_decay, schedule, patience
        self.class_weight, self.class_prior, self.use_unlabeled = class_weight, class_prior, use_unlabeled
        #: Plain data that the checkpoint keeps beside the network's description.
        self.notes: dict[str, Any] = {}
        #: The latest value of each metric, and each split's confusion matrix.
        self.results: dict[str, float] = {}
        self.confusions: dict[str, Tensor] = {}
        self._spread: dict[str, Tensor | None] | None = None
        self._scores: dict[str, Metric] = {}
        self._losses: list[Tensor] = []

    # Setting up

    def setup(self, stage: str) -> None:
        self.data: DataModule = self.trainer.datamodule  # type: ignore[attr-defined]
        fresh = not hasattr(self, "network")
        if fresh and stage != "fit":
            raise InputError("The module is not trained. Fit it first, or use KernelModule.load_from_checkpoint.")
        if fresh:
            backbone, head = self.parts
            native = self.data.dataset.schema.image
            backbone = (backbone or default_backbone(native)).initialize(native)
            self.data.use_format(backbone.image_format)
            self.network = Network(backbone, head, self.data.dataset.schema)
        elif stage != "predict":
            self.data.read(self.network.schema).use_format(self.network.schema.image)
        trainer = self.trainer
        world, device = World(trainer.global_rank, trainer.world_size), trainer.strategy.root_device
        self.encoder = Encoder(self.network.to(device), device, str(trainer.precision), world, trainer.local_rank == 0)
        if fresh:
            # A frozen backbone with random weights must be the same on every rank before any of them encodes.
            world.share(self.network.backbone)
            options = self.class_weight, self.class_prior, self.use_unlabeled
            if spread := start_network(self.network, self.data, self.encoder, *options):
                self._spread = {"rows": spread.rows, "targets": spread.targets, "weights": spread.weights}
        self.network.train(stage == "fit")

    def examples(self, split: str, *, encoded: bool = True) -> Examples:
        """Return a split as the loss sees it: with class weights, and for training with any spread labels."""
        data = self.data.examples(split, self.encoder, encoded=encoded)
        if split == "train" and self._spread:
            return replace(data, **self._spread)  # type: ignore[arg-type]
        return data if split == "test" else data.weighted(self.class_weight)

    def batches(self, split: str) -> Batches:
        """Return this rank's batches of a split: features where the backbone is frozen, and raw inputs otherwise."""
        training = split == "train"
        encoded = not (self.network.backbone.trainable or (training and self.data.augment))
        batches = self.data.batches(self.examples(split, encoded=encoded), encoded=encoded, shuffle=training)
        return replace(batches, epoch=self.current_epoch)

    def usual_epochs(self) -> int:
        """Return how long to train when the user does not say."""
        backbone, head, steps = self.network.backbone, self.network.head, len(self.batches("train"))
        if backbone.trainable:
            return 10 if backbone.pretrained else min(max(math.ceil(6000 / steps), 8), 40)
        if not head.solved:
            return min(max(math.ceil(3000 / steps), 5), 300)
        # A step multiplies an adaptive W by every output, so many classes can afford fewer steps.
        work = sum(parameter.numel() for parameter in head.parameters()) * len(head.output_scale)
        affordable = min(600, 7.5e10 / max(work, 1))
        # Without validation rows nothing could show that steps beat the closed form.
        return min(math.ceil(affordable / steps), 8) if head.refinable and "val" in self.data.selections else 0

    def configure_optimizers(self) -> torch.optim.Optimizer:
        backbone, head = self.network.backbone, self.network.head
        scratch = backbone.trainable and not backbone.pretrained
        head_rate, rate = (backbone.scratch_rate,) * 2 if scratch else (1e-3, 2e-5)
        rate = rate if self.backbone_learning_rate is None else self.backbone_learning_rate
        groups = parameter_groups(head, self.learning_rate or head_rate) + parameter_groups(backbone, rate)
        fused = self.trainer.precision != "16-mixed"
        return torch.optim.AdamW(groups, weight_decay=self.weight_decay, fused=fused)

    # Steps

    def forward(self, x: Tensor) -> Tensor:
        return self.network(x)

    def _outputs(self, batch: Batch) -> Tensor:
        return self.network.head(batch.inputs) if batch.encoded else self.network(batch.inputs)

    def on_train_start(self) -> None:
        self._steps = self.trainer.estimated_stepping_batches

    def on_train_epoch_start(self) -> None:
        self.network.train()

    def training_step(self, batch: Batch, index: int) -> Tensor:
        # The rate is a function of the step alone, so a resumed run needs no scheduler state.
        cycle = self.schedule == "cycle" and 0 < self._steps < math.inf
        for group in self.trainer.optimizers[0].param_groups:
            group["lr"] = group["peak"] * (one_cycle((self.global_step + 0.5) / self._steps) if cycle else 1)
        head, schema = self.network.head, self.network.schema
        if self.data.augment:
            flip = batch.inputs.shape[1] == 3 if self.data.flip is None else self.data.flip
            batch = batch._replace(inputs=augment(batch.inputs, flip=flip))
        outputs, targets = self._outputs(batch), batch.targets
        assert targets is not None
        if not schema.classes:
            outputs, targets = outputs / head.output_scale, targets / head.output_scale
        loss = head.criterion(outputs, targets, batch.weights, classes=bool(schema.classes))
        self._losses.append(loss.detach())
        return loss

    def on_train_epoch_end(self) -> None:
        if self._losses:
            self.results["train/loss"] = self.encoder.world.agree(float(torch.stack(self._losses).mean()))
            self._losses.clear()
            # With few labels an epoch is one step, and logging to nobody would cost as much.
            if self.trainer.progress_bar_callback or self.trainer.loggers:
                self.log("train/loss", self.results["train/loss"], prog_bar=True)

    def settle(self) -> None:
        """Put the network in evaluation mode with fresh landmark features, the same on every rank."""
        if self.network.backbone.trainable:
            # Each rank's batch norm saw other batches.
            self.encoder.world.share(self.network.backbone)
        self.network.eval()

    def on_validation_model_eval(self) -> None:
        self.settle()
        self.eval()

    def _score(self, split: str, batch: Batch) -> None:
        if split not in self._scores:
            classes = len(self.network.classes)
            scores = ClassScores(classes) if classes else RegressionScores(self.network.head.output_shift)
            self._scores[split] = scores.to(batch.inputs.device)
        outputs = self._outputs(batch) if len(batch.inputs) else self.network.head.output_scale[None][:0]
        self._scores[split].update(outputs, batch.targets, batch.weights)

    def _close(self, split: str) -> dict[str, float]:
        values = self._scores.pop(split).compute()
        if "confusion" in values:
            self.confusions[split] = values.pop("confusion").cpu()
        metrics = {
            f"{split}/{name}": int(value) if name == "samples" else float(value) for name, value in values.items()
        }
        self.results |= metrics
        return metrics

    def measure(self, split: str) -> dict[str, float]:
        """Return a split's metrics now, outside any of Lightning's loops. All ranks must call it."""
        self.settle()
        with torch.no_grad():
            for batch in self.batches(split):
                self._score(split, self.transfer_batch_to_device(batch, self.network.head.output_scale.device, 0))
        return self._close(split)

    def validation_step(self, batch: Batch, index: int) -> None:
        self._score("val", batch)

    def on_validation_epoch_end(self) -> None:
        for name, value in self._close("val").items():
            self.log(name, float(value), prog_bar=name in ("val/accuracy", "val/r2"))

    def test_step(self, batch: Batch, index: int) -> None:
        self._score("test", batch)

    def on_test_epoch_end(self) -> None:
        self.log_dict({name: float(value) for name, value in self._close("test").items()})

    def on_predict_start(self) -> None:
        self._predictor = Predictor.of_network(self.network) if self.device.type == "cpu" else None

    def predict_step(self, batch: Batch, index: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the rows' positions, their class indices or targets, and the confidences (NaN for regression)."""
        if not len(batch.inputs):
            outputs = self.network.head.output_scale[None][:0].cpu()
        elif self._predictor:
            outputs = torch.from_numpy(self._predictor.scores(batch.inputs.numpy()))
        else:
            outputs = self.network(batch.inputs).float().cpu()
        if not self.network.classes:
            return batch.positions.cpu(), outputs, torch.full((len(outputs),), math.nan)
        return batch.positions.cpu(), outputs.argmax(1), outputs.softmax(1).amax(1)

    # Checkpoints

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if hasattr(self, "data") and self.trainer.state.fn == "fit" and "data_signature" not in self.notes:
            self.notes["data_signature"] = self.data.signature()
        checkpoint[KEY] = {**self.notes, **self.network.description()}
        if "optimizer_states" in checkpoint:
            checkpoint["spread_labels"] = self._spread
        # With these, a file of weights alone can be resumed too.
        checkpoint.setdefault("optimizer_states", [])
        checkpoint.setdefault("lr_schedulers", [])

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._spread = checkpoint.get("spread_labels")
        if not hasattr(self, "network"):
            self.network = restore_network(checkpoint)
        elif hasattr(self, "encoder"):
            self.encoder = replace(self.encoder)
