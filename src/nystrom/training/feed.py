"""What Lightning's loops are fed: features where the backbone is frozen, and raw inputs otherwise."""

from dataclasses import dataclass, replace

from torch import Tensor

from nystrom.examples import Examples
from nystrom.tasks import PerClass
from nystrom.training.batches import Batches
from nystrom.training.cache import images_in_batch
from nystrom.training.encoder import Encoder

FEATURE_BATCH_SIZE, IMAGE_BATCH_SIZE = 256, 64


@dataclass
class Feed:
    """The splits as the loss sees them.

    Attributes:
        inputs: The raw examples of those of train, val, test and predict that there are.
        batch_size: Training rows in a batch, if the user chose.
        augment: Whether training inputs change at every step, and so cannot be encoded ahead.
        workers: Threads that read raw inputs.
        soft_labels: The ``rows``, ``targets`` and ``weights`` that replace the training labels, if those were spread.
    """

    inputs: dict[str, Examples]
    encoder: Encoder
    class_weight: PerClass | None = None
    batch_size: int | None = None
    augment: bool = False
    workers: int = 0
    soft_labels: dict[str, Tensor | None] | None = None

    def examples(self, split: str, *, encoded: bool = True) -> Examples:
        """Return a split with its class weights or, for training, with any soft labels."""
        data = self.encoder.encode(self.inputs[split]) if encoded else self.inputs[split]
        if split == "train" and self.soft_labels:
            return replace(data, groups=None, **self.soft_labels)  # type: ignore[arg-type]
        return data.weighted(self.class_weight) if split in ("train", "val") else data

    def batches(self, split: str) -> Batches:
        """Return this rank's batches of a split."""
        network, training = self.encoder.network, split == "train"
        encoded = not (network.backbone.trainable or (training and self.augment) or split == "predict")
        data = self.examples(split, encoded=encoded)
        if training:
            size = self.batch_size or (FEATURE_BATCH_SIZE if encoded else IMAGE_BATCH_SIZE)
        else:
            size = images_in_batch(data.first) * (2 if encoded else 1 if network.schema.image else 8)
        return Batches(data, size, encoded, shuffle=training, workers=self.workers * (not encoded))
