"""The LightningDataModule: splits, shots, landmark candidates and cached features."""

import copy
import os
from dataclasses import replace
from typing import Any, Literal, Self

import torch
from lightning import LightningDataModule
from torch import Tensor

from nystrom.core.errors import InputError, check_count, check_positive
from nystrom.core.examples import Examples, Mapped, Source, Stacked, round_robin
from nystrom.core.images import ImageFormat
from nystrom.core.spec import Configurable
from nystrom.data import Dataset, Rows, Schema, group_classes, read_dataset, read_inputs, read_named
from nystrom.training.batches import Batches
from nystrom.training.cache import images_in_batch
from nystrom.training.encoder import Encoder
from nystrom.training.splits import Selection, select_rows

SIGNED_ROWS = 256


class DataModule(Configurable, LightningDataModule):
    """Images or a table, from a path or by name.

    Args:
        path: A table, an .npz file, a folder of class folders or of IDX files, or a folder of train, val, test and
            unlabeled. It is used in place of ``name``.
        name: digits, mnist, fashion_mnist, svhn, cifar10, cifar100 or usps.
        root: Where a named data set is, or is downloaded to. Left out, the cache folder.
        target: A table's target column. Left out, the one called label, target, class or y.
        task: Left out, text and few distinct values are classes.
        groups: Merge classes: each new class, and the labels that it takes in.
        shots: Train on this many rows of each class, and use no other label.
        rest_unlabeled: With shots, use the other training rows as unlabelled ones.
        shots_validation: With shots, use labels for validation all the same.
        val_fraction: The share held out where there is no val split. Left out, a tenth but at most 5,000 rows,
            or none when labels are few.
        batch_size: Training rows in a batch, on each rank. Left out, 256 feature rows or 64 images.
        augment: Shift training images at random. A frozen backbone then encodes them anew each time.
        flip: With augment, also mirror them. Left out, colour images are mirrored.
        num_workers: Processes that decode image files. Left out, up to four spare cores.
        seed: Seeds the splits and the landmarks. Left out, seed_everything.
    """

    def __init__(
        self,
        path: str | None = None,
        name: str | None = None,
        root: str | None = None,
        target: str | None = None,
        task: Literal["classification", "regression"] | None = None,
        groups: dict[str, list[int | str]] | None = None,
        shots: int | None = None,
        rest_unlabeled: bool = False,
        shots_validation: bool = False,
        val_fraction: float | None = None,
        batch_size: int | None = None,
        augment: bool = False,
        flip: bool | None = None,
        num_workers: int | None = None,
        seed: int | None = None,
    ) -> None:
        super().__init__()
        if path is None and name is None:
            raise InputError("No data was given. Add --data.path with a table or a folder, or --config data/digits.")
        if rest_unlabeled and shots is None:
            raise InputError("data.rest_unlabeled strips the labels that shots leave over. Add --data.shots K.")
        if path is None and task == "regression":
            raise InputError(f"data.task is regression, but {name} has classes. Leave it out.")
        if seed is not None and not 0 <= seed < 2**32:
            raise InputError(f"data.seed is {seed}. Give a whole number from 0 to {2**32 - 1}.")
        check_count("data.shots", shots)
        check_count("data.batch_size", batch_size)
        check_count("data.num_workers", num_workers, least=0)
        check_positive("data.val_fraction", val_fraction, zero=True)
        if val_fraction is not None and val_fraction >= 1:
            raise InputError(f"data.val_fraction is {val_fraction}. Give a share below 1, such as 0.1.")
        self.path, self.name, self.root, self.target, self.task, self.groups = path, name, root, target, task, groups
        self.shots, self.rest_unlabeled, self.shots_validation = shots, rest_unlabeled, shots_validation
        self.val_fraction, self.batch_size, self.augment, self.flip = val_fraction, batch_size, augment, flip
        self.workers = min(4, max(0, (os.cpu_count() or 1) // 2 - 1)) if num_workers is None else num_workers
        self.seed = int(os.environ.get("PL_GLOBAL_SEED", 0)) if seed is None else seed
        #: Encode whole splits even for a few shots, because other draws will follow.
        self.encodes_all = False
        self.selections: dict[str, Selection] = {}
        self._split_seed = self.seed
        self._dataset: Dataset | None = None
        self._unseen: Rows | None = None
        self._features: dict[tuple[str, str], Source] = {}

    # Reading and splitting

    def read(self, schema: Schema | None = None, *, labels_optional: bool = False) -> Self:
        """Read the data, unless that is done, as a trained model's ``schema`` says if there is one."""
        if self._dataset is not None:
            return self
        if self.path is not None:
            options = {"target": self.target, "task": self.task, "schema": schema, "labels_optional": labels_optional}
            dataset = read_dataset(self.path, **options)  # type: ignore[arg-type]
        else:
            dataset = read_named(self.name or "", self.root, schema=schema)
        return self._select(group_classes(dataset, self.groups) if self.groups and schema is None else dataset)

    def read_from(self, other: "DataModule") -> Self:
        """Take the data that ``other`` has read, its validation split and its cached features; draw our own shots."""
        self._features, self.encodes_all, self._split_seed = other._features, other.encodes_all, other._split_seed
        return self._select(other.dataset)

    def read_unseen(self, schema: Schema) -> Rows:
        """Read the rows to predict: the test split where there are splits. Labels are not needed."""
        if self._unseen is None:
            named = self.path is None
            self._unseen = self.read(schema).rows("test") if named else read_inputs(self.path or "", schema)
        return self._unseen

    def _select(self, dataset: Dataset) -> Self:
        if self.shots is not None and dataset.schema.task != "classification":
            raise InputError("data.shots counts rows of each class, but the task is regression. Leave it out.")
        if self.augment and dataset.schema.kind != "images":
            raise InputError("data.augment shifts images, but the data has none. Leave it out.")
        validate = self.shots is None or self.shots_validation
        self._dataset = dataset
        self.selections = select_rows(
            dataset, self._split_seed, self.seed, self.shots, self.rest_unlabeled, self.val_fraction, validate
        )
        return self

    @property
    def dataset(self) -> Dataset:
        return self._dataset or self.read().dataset

    def signature(self) -> str | None:
        """Return a cheap mark of the training split, by which it is known again after a move."""
        train = self.dataset.splits.get("train")
        return train.fingerprint(SIGNED_ROWS) if train else None

    def use_format(self, image: ImageFormat | None) -> None:
        """Give images in the form that a backbone wants."""
        if image is not None and image != self.dataset.schema.image:
            self._dataset = self.dataset.with_image_format(image)

    def folds(self, count: int) -> list[Self]:
        """Return copies that each test on one stratified part of the training labels, and train on the rest."""
        train, generator = self.read().selections["train"], torch.Generator().manual_seed(self.seed)
        classes = self.dataset.schema.task == "classification" and train.targets is not None
        labels = train.targets if classes and train.targets is not None else torch.zeros_like(train.index)
        order = round_robin(labels, generator)
        order = order[labels[order].argsort(stable=True)]
        # The only row of a class stays in training, since nothing could be learnt without it.
        order = order[labels.bincount()[labels[order]] > 1]
        copies = []
        for held in (order[fold::count].sort().values for fold in range(min(count, len(order)))):
            part = copy.copy(self)
            kept = torch.ones_like(train.index, dtype=torch.bool).index_fill_(0, held, False)
            pools = {name: rows for name, rows in self.selections.items() if name in ("rest", "unlabeled")}
            part.selections, part.encodes_all = {**pools, "train": train.take(kept), "test": train.take(held)}, True
            copies.append(part)
        return copies

    def score_all(self, name: str) -> None:
        """Let data without splits serve whole as val or test."""
        self.selections = {name: Selection.whole("train", self.dataset.splits["train"])}

    def rows(self, name: str) -> Rows:
        """Return the raw inputs of train, val, test, unlabeled or rest."""
        return self._selection(name).rows(self.dataset)

    def _selection(self, name: str) -> Selection:
        if name not in self.read().selections:
            fix = "Give --data.path with labelled rows" + (", or use `nystrom validate`." if name == "test" else ".")
            raise InputError(f"{self.path or self.name} has no {name} rows. {fix}")
        return self.selections[name]

    # Examples and batches

    def examples(self, name: str, encoder: Encoder, *, encoded: bool) -> Examples:
        """Return a split's raw inputs or its features; "train" brings the unlabelled rows along."""
        selection = self._selection(name)
        pools = [self.selections[pool] for pool in ("rest", "unlabeled") if name == "train" and pool in self.selections]
        sources: list[Source] = []
        indices: list[Tensor] = []
        starts: dict[str, int] = {}
        for part in (selection, *pools):
            rows, index = self.dataset.splits[part.split].rows, part.index
            if part.split == "train" and self.shots and not (self.rest_unlabeled or self.encodes_all):
                rows, index = rows.subset(index), torch.arange(len(index))
            if part.split not in starts:
                starts[part.split] = sum(map(len, sources))
                sources.append(self._encoded(rows, encoder) if encoded else rows)
            indices.append(index + starts[part.split])
        return Examples(
            sources[0] if len(sources) == 1 else Stacked(sources),
            indices[0],
            selection.targets,
            len(self.dataset.schema.classes) or None,
            unlabeled=torch.cat([indices[0][:0], *indices[1:]]),
            seed=self.seed,
            world=encoder.world,
        )

    def _encoded(self, rows: Rows, encoder: Encoder) -> Source:
        if not encoder.caches:
            return Mapped(rows, encoder)
        key = encoder.key, rows.fingerprint()
        if key not in self._features:
            self._features[key] = encoder.cached(rows, self.workers * rows.lazy)
        return Mapped(self._features[key], encoder.to_device)

    def batches(self, data: Examples, *, encoded: bool, shuffle: bool = False) -> Batches:
        """Return this rank's batches of ``data``."""
        if shuffle:
            size = self.batch_size or (256 if encoded else 64)
        else:
            size = images_in_batch(data.first) * (2 if encoded else 1)
        lazy = not encoded and any(split.rows.lazy for split in self.dataset.splits.values())
        return Batches(data, size, encoded, shuffle, workers=self.workers * lazy)

    @property
    def _module(self) -> Any:
        """The KernelModule. What a batch holds depends on its backbone, which a checkpoint may replace after setup."""
        return self.trainer and self.trainer.lightning_module

    def train_dataloader(self) -> Batches:
        return self._module.batches("train")

    def val_dataloader(self) -> Batches | list[Batches]:
        return self._module.batches("val") if "val" in self.selections else []

    def test_dataloader(self) -> Batches:
        return self._module.batches("test")

    def predict_dataloader(self) -> Batches:
        module = self._module
        rows = self.read_unseen(module.network.schema)
        data = replace(Examples.of(rows), world=module.encoder.world)
        size = images_in_batch(data.first) if module.network.schema.image else 8 * images_in_batch(data.first)
        return Batches(data, size, encoded=False, workers=self.workers * rows.lazy)
