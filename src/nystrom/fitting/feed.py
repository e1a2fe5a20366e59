"""A network with its data: the splits as raw inputs, as features and as batches, and its predictions for them."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from nystrom.data.targets.names import NO_NAMES, ClassNames
from nystrom.examples import Examples
from nystrom.few_labels.names import NamedRows, with_anchors
from nystrom.fitting.batches import Batch, Batches
from nystrom.fitting.cache import images_in_batch
from nystrom.fitting.class_names import NameMatcher
from nystrom.fitting.encoder import Encoder
from nystrom.model.network import Network
from nystrom.solvers.out_of_fold import OutOfFold
from nystrom.tasks import PerClass, Scores

FEATURE_BATCH_SIZE, IMAGE_BATCH_SIZE = 256, 64

#: The positions of a batch's rows in their split, and their outputs.
Predicted = tuple[Tensor, Tensor]


@dataclass
class Feed:
    """The splits as one network sees them. Under DDP all ranks must call the methods that predict.

    Attributes:
        inputs: The raw examples of those of train, val, test and predict that there are.
        batch_size: Training rows in a batch, if the user chose.
        augment: Whether training inputs change at every step, and so cannot be encoded ahead.
        mirrors: Whether that also mirrors them.
        workers: Threads that read raw inputs.
        soft_labels: The ``rows``, ``targets`` and ``weights`` that replace the training labels, if those were spread
            or the class names have added rows, and then also the names' ``anchors``.
        class_names: Those that the user gave.
        names: Matches rows with the classes' names, from the fit's start on.
    """

    inputs: dict[str, Examples]
    encoder: Encoder
    class_weight: PerClass | None = None
    batch_size: int | None = None
    augment: bool = False
    mirrors: bool = False
    workers: int = 0
    soft_labels: dict[str, Tensor | None] | None = None
    class_names: ClassNames = NO_NAMES
    names: NameMatcher | None = None

    @property
    def network(self) -> Network:
        return self.encoder.network

    def training(self, use_unlabeled: bool) -> Examples:
        """Return the raw training examples with their validation rows."""
        train = self.inputs["train"]
        unlabeled = train.unlabeled if use_unlabeled else train.unlabeled[:0]
        return replace(train, validation=self.inputs.get("val"), unlabeled=unlabeled)

    def examples(self, split: str, *, encoded: bool = True) -> Examples:
        """Return a split with its class weights or, for training, with any soft labels."""
        data = self.encoder.encode(self.inputs[split]) if encoded else self.inputs[split]
        if split == "train" and self.soft_labels:
            labels = dict(self.soft_labels)
            if (anchors := labels.pop("anchors", None)) is not None:
                data = with_anchors(data, anchors)
            return replace(data, groups=None, times=None, **labels)  # type: ignore[arg-type]
        return data.weighted(self.class_weight) if split in ("train", "val") else data

    def replace_labels(self, examples: Examples, named: NamedRows | None) -> None:
        """Let any epochs train on the ``examples`` that the head was started on."""
        self.soft_labels = {"rows": examples.rows, "targets": examples.targets, "weights": examples.weights}
        if named:
            self.soft_labels["anchors"] = named.anchors

    def batches(self, split: str) -> Batches:
        """Return this rank's batches of a split: features where the backbone is frozen, and raw inputs otherwise."""
        training = split == "train"
        encoded = not (self.network.backbone.trainable or (training and self.augment) or split == "predict")
        data = self.examples(split, encoded=encoded)
        if training:
            size = self.batch_size or (FEATURE_BATCH_SIZE if encoded else IMAGE_BATCH_SIZE)
        else:
            size = images_in_batch(data.first) * (2 if encoded else 1 if self.network.schema.image else 8)
        return Batches(data, size, encoded, shuffle=training, workers=self.workers * (not encoded))

    def outputs(self, batch: Batch) -> Tensor:
        inputs = self.encoder.to_device(batch.inputs)
        if not len(inputs):
            return inputs.new_empty(0, self.network.task.n_outputs)
        return self.network.head(inputs) if batch.encoded else self.network(inputs)

    def kept_outputs(self, split: str) -> Tensor | None:
        """Return the outputs that the validation rows had before the head was refitted with them, if it was."""
        return self.network.kept_outputs(self.inputs["val"]) if split == "val" and split in self.inputs else None

    def predict(self, split: str) -> OutOfFold | None:
        """Return the network's predictions for a split that it was not fitted to, if there is that split."""
        if split not in self.inputs:
            return None
        # The temperature must suit the classes as the loss weighs them.
        data = self.inputs[split].weighted(self.class_weight)
        return OutOfFold.of(data, self._gathered(split)[1], "validation")

    def score(self, split: str, predicted: Iterable[Predicted] | None = None) -> Scores:
        """Return the scores of a split, or of the batches that all ranks have ``predicted`` of it."""
        positions, outputs = self._gathered(split, predicted)
        data = self.examples(split, encoded=False).select(positions)
        # Class weights shape the loss alone. A soft label's weight is no user's either, but it is all that it has.
        given = data if split == "train" and self.soft_labels else self.inputs[split].select(positions)
        weights = torch.ones(len(data)) if given.weights is None else given.weights
        scores = self.network.task.score(outputs, data.require_targets(), weights, data.weights)
        return replace(scores, positions=positions, outputs=outputs)

    @torch.no_grad()
    def _gathered(self, split: str, predicted: Iterable[Predicted] | None = None) -> Predicted:
        """Return every rank's predictions in the order of the split. A rank may have fewer rows, or none."""
        if (kept := self.kept_outputs(split)) is not None:
            return torch.arange(len(kept)), kept.cpu()
        if predicted is None:
            predicted = ((batch.positions, self.outputs(batch)) for batch in self.batches(split))
        mine = [(positions.cpu(), outputs.cpu()) for positions, outputs in predicted]
        everyone = [batch for share in self.encoder.world.gather(mine) for batch in share]
        positions, outputs = map(torch.cat, zip(*everyone, strict=True))
        positions, order = positions.sort()
        return positions, outputs[order]
