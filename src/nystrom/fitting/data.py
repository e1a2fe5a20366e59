"""The settings under ``data``: reading the data, and choosing the rows of each split."""

import copy
import os
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, Literal, Self

import torch
from torch import Tensor, nn

from nystrom.backbones import Backbone
from nystrom.backbones.defaults import reads_blocks
from nystrom.core.errors import InputError, check_count, check_positive, check_seed
from nystrom.core.inputs import Block, ImageFormat
from nystrom.core.sampling import trim_weights
from nystrom.core.sources import Source, Stacked
from nystrom.core.spec import Configurable
from nystrom.data import Dataset, Rows, Schema, group_classes, read_dataset, read_named
from nystrom.data.reading.assembly import read_unseen
from nystrom.data.reading.label_file import LabelFile
from nystrom.data.reading.roles import NO_ROLES, Roles
from nystrom.data.selections import POOLS, Selection, select_folds, with_shots, with_validation
from nystrom.data.split_checks import check_validation, note_trimmed_weights
from nystrom.data.tables.choices import ColumnChoices
from nystrom.data.tables.table import Table
from nystrom.data.targets.names import ClassNames
from nystrom.examples import Examples
from nystrom.fitting.batches import has_colour
from nystrom.fitting.encoder import Encoder
from nystrom.fitting.feed import Feed
from nystrom.model.network import Network
from nystrom.tasks import PerClass
from nystrom.tasks.tweedie import Objective

SIGNED_ROWS = 256
#: With fewer held-out rows than this, a score or a coverage is too uncertain to act on.
ENOUGH_HELD_OUT = 200
FOLDS = 5
#: Each fold tunes the backbone again. Two halves together cost as much as the fit itself.
TUNED_FOLDS = 2


class SplitData(Configurable):
    """Images, texts or a table, from a path or by name.

    Args:
        path: A table, an .npz file, a folder of class folders or of IDX files, or a folder of train, val, test and
            unlabeled. It is used in place of ``name``.
        name: digits, mnist, fashion_mnist, svhn, cifar10, cifar100 or usps.
        root: Where a named data set is, or is downloaded to. Left out, the cache folder.
        target: A table's target column, or a list of several. Left out, the one called label, target, class or y.
        task: Left out, text and few distinct values are classes, and joined labels are multilabel.
        groups: Merge classes: each new class, and the labels that it takes in.
        shots: Train on this many rows of each class, and use no other label.
        rest_unlabeled: With shots, use the other training rows as unlabelled ones.
        shots_validation: With shots, use labels for validation all the same.
        val_fraction: The share held out where there is no val split. Left out, a tenth but at most 5,000 rows,
            or none when labels are few.
        batch_size: Training rows in a batch, on each rank. Left out, 256 feature rows or 64 images.
        augment: Shift training images at random. A frozen backbone then encodes them anew each time.
        flip: With augment, also mirror them. Left out, colour images are mirrored.
        num_workers: Threads that decode image files. Left out, up to four spare cores.
        seed: Seeds the splits and the landmarks. Left out, seed_everything.
        kinds: What some of a table's columns are, whatever they look like: number, category, date, text or image.
        drop: A table's column, or a list of them, to leave out.
        weight: A table's column of row weights. A row of weight 2 counts as two rows, and one of 0 as none.
        split_by: A table's column, such as the customer, whose rows are held out together.
        time: A table's column of dates or numbers. The latest rows are held out.
        id: A table's column that names each row, in predictions and reports. It is no input.
        labels: A table of id and label, which labels training and unlabelled rows where they lie.
        exposure: A table's column, such as years insured, to which counts or amounts are proportional.
        class_names: The classes of texts or photos, as a list or with a description each. They need no labels then.
    """

    def __init__(
        self,
        path: str | None = None,
        name: str | None = None,
        root: str | None = None,
        target: str | list[str] | None = None,
        task: Literal["classification", "regression", "multilabel"] | None = None,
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
        kinds: dict[str | int, str] | None = None,
        drop: str | int | list[str | int] | None = None,
        weight: str | None = None,
        split_by: str | None = None,
        time: str | None = None,
        id: str | None = None,
        labels: str | None = None,
        exposure: str | None = None,
        class_names: list[str] | dict[str, str | None] | None = None,
    ) -> None:
        super().__init__()
        if path is None and name is None:
            raise InputError("No data was given. Add --data.path with a table or a folder, or --config data/digits.")
        if rest_unlabeled and shots is None:
            raise InputError("data.rest_unlabeled strips the labels that shots leave over. Add --data.shots K.")
        if path is None and task not in (None, "classification"):
            raise InputError(f"data.task is {task}, but {name} has classes. Leave it out.")
        self.choices = ColumnChoices(kinds or {}, () if drop is None else drop)
        if path is None:
            self.choices.refuse_for(str(name))
        self.roles = Roles(weight, split_by, time, id, exposure)
        if path is None and self.roles != NO_ROLES:
            raise InputError(
                f"data.weight, split_by, time, id and exposure name columns, but {name} has none. Leave them out."
            )
        if path is None and labels is not None:
            raise InputError(f"data.labels is {labels}, but {name} has its own. Leave it out.")
        self.labels = labels
        self._names = ClassNames.of(class_names)
        if self._names and path is None:
            raise InputError(f"data.class_names is given, but {name} has classes of its own. Leave it out.")
        if self._names and groups:
            raise InputError("data.groups makes the classes, and data.class_names names others. Leave one out.")
        if seed is not None:
            check_seed("data.seed", seed)
        check_count("data.shots", shots, least=0 if self._names and rest_unlabeled else 1)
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
        self._unseen: tuple[Rows, Table | None] | None = None
        #: The data in memory that stands in for the file at ``path``, and any validation rows given apart from it.
        self.in_memory: Any = None
        self.validation: Any = None
        self._keeps_tensors = False
        self._objective: Objective | None = None
        # For a fold of a few shots: all the shots, so that every fold finds the same features in the cache.
        self._all_shots: Tensor | None = None
        #: The cached features that are open, which data modules that read from each other share.
        self.features: dict[tuple[str, str], Source] = {}

    # Reading and splitting

    def read(self, schema: Schema | None = None, *, labels_optional: bool = False) -> Self:
        """Read the data, unless that is done, as a trained model's ``schema`` says if there is one."""
        if self._dataset is not None:
            return self
        dataset = self.read_dataset(schema, labels_optional)
        self._select(group_classes(dataset, self.groups) if self.groups and schema is None else dataset)
        if schema is None and self._validates and self.val_fraction != 0 and self.has_labels:
            check_validation(self.dataset, self.selections, self.roles)
        if schema is None and "train" in self.selections:
            note_trimmed_weights(self.selections["train"])
        return self

    def read_dataset(self, schema: Schema | None, labels_optional: bool) -> Dataset:
        if self.path is None:
            if self._objective:
                raise InputError(f"model.objective is {self._objective}, but {self.name} has classes. Leave it out.")
            return read_named(self.name or "", self.root, schema=schema)
        return read_dataset(
            self.path if self.in_memory is None else self.in_memory,
            validation=self.validation,
            keep_tensors=self._keeps_tensors,
            target=self.target,
            task=self.task,
            objective=self._objective,
            schema=schema,
            labels_optional=labels_optional,
            choices=self.choices,
            roles=self.roles,
            class_names=self.class_names,
            label_file=self.label_file,
        )

    @cached_property
    def label_file(self) -> LabelFile | None:
        return LabelFile.read(self.labels) if self.labels else None

    @property
    def class_names(self) -> ClassNames:
        """The names that were given, after any renames that the label file records."""
        return self._names.renamed(self.label_file.renamed) if self._names and self.label_file else self._names

    def read_for(self, backbone: nn.Module | None, objective: Objective | None = None) -> None:
        """Read the targets for an objective, and leave out texts and images that the user's backbone cannot encode."""
        self._objective = objective
        if self._dataset and objective and self._dataset.schema.objective != objective:
            self._dataset = None
        self.choices = replace(self.choices, blocks=reads_blocks(backbone))
        self._keeps_tensors = not isinstance(backbone, Backbone | None)
        if self._dataset and self._dataset.schema.blocks and not self.choices.blocks:
            self._dataset = None

    def use_encoding(self, version: int) -> None:
        """Read a table again if a stored study has another version of its encoding."""
        if self.dataset.schema.kind in ("table", "mixed") and version != self.dataset.schema.version:
            self.choices, self._dataset = replace(self.choices, version=version), None
            self.read()

    def guess_by_shape(self) -> None:
        """Read a table again, with the guesses about its columns that the studies of earlier releases made."""
        self.choices, self._dataset = replace(self.choices, by_shape=True), None
        self.read()

    def read_from(self, other: "SplitData") -> Self:
        """Take the data that ``other`` has read, its validation split and its cached features; draw our own shots."""
        self.features, self.encodes_all, self._split_seed = other.features, other.encodes_all, other._split_seed
        return self._select(other.dataset)

    def read_unseen(self, schema: Schema) -> tuple[Rows, Table | None]:
        """Read the rows to predict, and any table that they are: the test split, if any. Labels are not needed."""
        if self._unseen is None:
            path = self.path
            self._unseen = read_unseen(path, schema, self.roles) if path else (self.read(schema).rows("test"), None)
        return self._unseen

    def _select(self, dataset: Dataset) -> Self:
        if self.augment and dataset.schema.kind != "images":
            raise InputError("data.augment shifts images, but the data has none. Leave it out.")
        self._dataset = dataset
        chosen = {name: Selection.whole(dataset, name) for name in dataset.splits}
        if "train" in chosen and chosen["train"].targets is not None and len(chosen["train"].index):
            if self._validates:
                chosen = with_validation(chosen, dataset, self.val_fraction, self._split_seed)
            else:
                chosen.pop("val", None)
            if self.shots is not None:
                chosen = with_shots(chosen, dataset, self.shots, self.seed, rest_unlabeled=self.rest_unlabeled)
        self.selections = chosen
        return self

    @property
    def has_labels(self) -> bool:
        """Whether there are labelled training rows, which a fit from class names can do without."""
        return "train" in self.selections and bool(len(self.selections["train"].index))

    @property
    def _validates(self) -> bool:
        return self.shots is None or self.shots_validation

    def keep_copies_together(self, together: bool) -> None:
        """Split as a stored model or study did. Those of format 1 took no notice of copies."""
        if together != self.dataset.schema.copies_together:
            self._select(replace(self.dataset, schema=replace(self.dataset.schema, copies_together=together)))

    @property
    def dataset(self) -> Dataset:
        return self._dataset or self.read().dataset

    @property
    def validates_by_default(self) -> bool:
        """Whether any validation rows are training rows that were held out without the user's asking."""
        return self.val_fraction is None and self.shots is None and "val" not in self.dataset.splits

    @property
    def has_default_validation(self) -> bool:
        return self.validates_by_default and "val" in self.selections

    @property
    def rows_are_independent(self) -> bool:
        """Whether no groups or times were given for the training rows."""
        train = self.dataset.splits["train"]
        return train.groups is None and train.times is None

    def leave_one_out_is_valid(self, rows: Examples | None = None) -> bool:
        """Whether it is valid for the training rows, or for the ``rows`` that a head made of them by merging copies."""
        splitter = self._selection("train").splitter
        return (splitter if rows is None else replace(splitter, groups=rows.groups)).leave_one_out_is_valid

    def signature(self) -> str | None:
        """Return a cheap mark of the training split, by which it is known again after a move."""
        train = self.dataset.splits.get("train")
        if train and not len(train.rows):
            train = self.dataset.splits["unlabeled"]
        return train.fingerprint(SIGNED_ROWS) if train else None

    def use_format(self, image: ImageFormat | None, blocks: Sequence[Block] = ()) -> None:
        """Give images, and a table's blocks, in the form that a backbone wants."""
        if blocks and list(blocks) != self.dataset.schema.blocks:
            self._dataset = self.dataset.with_blocks(blocks)
        if image is not None and image != self.dataset.schema.image:
            self._dataset = self.dataset.with_image_format(image)

    @cached_property
    def mirrors(self) -> bool:
        """Whether ``augment`` mirrors the images."""
        train = self.dataset.splits["train"].rows or self.dataset.splits["unlabeled"].rows
        return has_colour(train) if self.flip is None else self.flip

    @property
    def needs_folds(self) -> bool:
        """Whether too few rows are held out to judge a model by, and the user has not chosen those rows."""
        held = self.read().selections.get("val")
        return self.has_labels and (held is None or (self.validates_by_default and len(held.index) < ENOUGH_HELD_OUT))

    def folds(self, count: int = FOLDS, *, validate: bool = True) -> list[Self]:
        """Return copies that each test on one part of the labels, and train on the rest or the earlier.

        Args:
            validate: Hold validation rows out of each one's training rows, where the whole fit does so by default.
        """
        selections, copies = self.read().selections, []
        validate = validate and self.has_default_validation
        if self.validates_by_default:
            selections = {**selections, "train": Selection.whole(self.dataset, "train")}
        for fold in select_folds(selections, self.dataset, count, self.seed, validate=validate):
            copies.append(copy.copy(self))
            copies[-1].selections, copies[-1]._all_shots = fold, selections["train"].index
        return copies

    def enough_folds(self, network: Network) -> list[Self]:
        """Return as many folds for a network as hold enough rows out. Those with most training rows go first."""
        if self.is_fold or not self.needs_folds:
            return []
        count = TUNED_FOLDS if network.schema.blocks and not network.backbone.untouched else FOLDS
        # A head that is refitted with its validation rows needs none.
        folds = self.folds(count, validate=not network.head.gains_from_refit)
        chosen, held_out = [], 0
        for fold in sorted(folds, key=lambda each: -len(each.selections["train"].index)):
            if held_out < ENOUGH_HELD_OUT:
                chosen.append(fold)
                held_out += len(fold.selections["test"].index)
        return chosen

    @property
    def is_fold(self) -> bool:
        return self._all_shots is not None

    def shares_training_source(self, name: str) -> bool:
        """Whether the ``examples`` of a split number their rows as those of "train" do."""
        return self.selections[name].split == "train" and (self.is_fold or not self._reads_shots_alone)

    @property
    def _reads_shots_alone(self) -> bool:
        """A source is encoded whole, so a few shots become a source of their own."""
        return bool(self.shots) and not (self.rest_unlabeled or self.encodes_all)

    def score_all(self, name: str) -> None:
        """Let data without splits serve whole as val or test."""
        if not len(self.dataset.splits["train"].rows):
            raise InputError(f"{self.path} has no labels to be scored against. Give --data.path labelled rows.")
        self.selections = {name: Selection.whole(self.dataset, "train")}

    def rows(self, name: str) -> Rows:
        """Return the raw inputs of train, val, test, unlabeled or rest."""
        return self._selection(name).rows(self.dataset)

    def _selection(self, name: str) -> Selection:
        if name not in self.read().selections:
            fix = "Give --data.path with labelled rows" + (", or use `nystrom validate`." if name == "test" else ".")
            raise InputError(f"{self.path or self.name} has no {name} rows. {fix}")
        return self.selections[name]

    def examples(self, name: str) -> Examples:
        """Return a split's raw inputs and targets; "train" brings the unlabelled rows along."""
        selection = self._selection(name)
        pools = [self.selections[pool] for pool in POOLS if name == "train" and pool in self.selections]
        sources: list[Source] = []
        indices: list[Tensor] = []
        starts: dict[str, int] = {}
        for part in (selection, *pools):
            rows, index = self.dataset.splits[part.split].rows, part.index
            if part.split == "train" and self._reads_shots_alone:
                shots = index if self._all_shots is None else self._all_shots
                rows, index = rows.subset(shots), torch.searchsorted(shots, index)
            if len(rows) and part.split not in starts:
                starts[part.split] = sum(map(len, sources))
                sources.append(rows)
            indices.append(index + starts.get(part.split, 0))
        weights = selection.weights
        if weights is not None and (name != "test" or self.is_fold):
            weights = trim_weights(weights, selection.splitter.strata)
        return Examples(
            sources[0] if len(sources) == 1 else Stacked(sources),
            indices[0],
            selection.targets,
            self.dataset.schema.to_task(),
            weights=weights,
            groups=selection.groups,
            times=selection.splitter.times,
            unlabeled=torch.cat([indices[0][:0], *indices[1:]]),
            seed=self.seed,
        )

    # Batches

    def serve(self, encoder: Encoder, class_weight: PerClass | None = None, *, predict: bool = False) -> Feed:
        """Return the splits for the network in ``encoder``, whose backbone decides what its batches hold."""
        schema = encoder.network.schema
        if predict:
            unseen = self.read_unseen(schema)[0]
            inputs, lazy = {"predict": Examples.of(unseen)}, unseen.lazy
        else:
            self.read(schema).use_format(schema.image, schema.blocks)
            inputs = {name: self.examples(name) for name in ("train", "val", "test") if name in self.selections}
            lazy = any(split.rows.lazy for split in self.dataset.splits.values())
        return Feed(
            {name: replace(examples, world=encoder.world) for name, examples in inputs.items()},
            replace(encoder, workers=self.workers, opened=self.features),
            class_weight=class_weight,
            class_names=self.class_names,
            batch_size=self.batch_size,
            augment=self.augment,
            mirrors=self.augment and "train" in inputs and self.mirrors,
            workers=self.workers * lazy,
        )
