"""``--data.labels``: a file of ids and labels, for rows and files that stay where they are."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from nystrom.core.errors import InputError
from nystrom.core.messages import counted, listed, notice, quoted
from nystrom.data.formats.discovery import find_splits
from nystrom.data.formats.output import unescape_formula
from nystrom.data.rows.base import Rows
from nystrom.data.tables.cells import normalize_text
from nystrom.data.tables.table import TARGET_NAMES, Table
from nystrom.data.targets.label_sets import are_label_sets, find_label_names, joined_texts
from nystrom.data.targets.labels import Labels
from nystrom.data.targets.tasks import TaskName

#: The splits that the file can label.
LABELLED_SPLITS = ("train", "unlabeled")
NONE_OF_THESE = "none of these"
RENAMED_FROM = "renamed from "
_SHEET_TASKS: tuple[TaskName, ...] = ("multilabel", "classification")


@dataclass(frozen=True)
class LabelFile:
    """Each id's label as typed, and what each label is as a number under the file's own decimal separator.

    Attributes:
        task: What the sheet's column ``meaning`` says that the labels are.
        rejected: The ids that it marks as having none of the classes.
        renamed: The new name of each of ``--data.class_names`` that was renamed or merged on the sheet.
    """

    source: str
    labels: Mapping[str, str]
    numbers: Mapping[str, float] = field(default_factory=dict)
    task: TaskName | None = None
    rejected: Sequence[str] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)

    @classmethod
    def read(cls, path: str) -> "LabelFile":
        if not Path(path).expanduser().is_file():
            raise InputError(f"--data.labels is {path}, which is no file. Give a table with the columns id and label.")
        table = next(iter(find_splits(path, ["id", *TARGET_NAMES]).values()))()
        id_index = table.find("id") if isinstance(table, Table) else None
        if not isinstance(table, Table) or id_index is None or (label_index := _label_index(table, id_index)) is None:
            raise InputError(f"{path} lacks the column id or label. Give --data.labels a table that starts `id,label`.")
        labels: dict[str, str] = {}
        index = table.find("meaning")
        meanings = [""] * len(table) if index is None else table.texts(index)
        rejected, renamed = [], {}
        cells = (map(unescape_formula, table.texts(index)) for index in (id_index, label_index))
        for row, (name, label, meaning) in enumerate(zip(*cells, meanings, strict=True)):
            if meaning == NONE_OF_THESE:
                rejected.append(name)
            if label and not name and meaning.startswith(RENAMED_FROM):
                renamed[meaning.removeprefix(RENAMED_FROM)] = label
            elif label and labels.setdefault(name, label) != label:
                raise InputError(
                    f"{table.where(row)} labels {quoted(name)} as {quoted(label)}, and an earlier row as "
                    f"{quoted(labels[name])}. Keep one; several labels go in one cell, joined by |."
                )
        task = next((each for each in _SHEET_TASKS if each in meanings), None)
        # No class on the sheet has a bar in its name, so one that was typed into the file joins labels.
        if task and any("|" in label for label in labels.values()):
            task = "multilabel"
        numbers = Labels.of_column(table, label_index).as_numbers
        return cls(path, labels, numbers, task, [name for name in rejected if name not in labels], renamed)

    def classes_by_id(self, *, sets: bool) -> dict[str, list[str]]:
        """Return each id's classes, of which a rejected one has none."""
        given = Labels.of_text(list(self.labels.values()), str)
        found = (
            [[each for each in text.split("|") if each] for text in joined_texts(given)]
            if sets and self.labels
            else [[text] for text in self.labels.values()]
        )
        return dict(zip(self.labels, found, strict=True)) | {name: [] for name in self.rejected}

    def without_rejected(self, rows: Rows) -> Rows:
        """Return unlabelled rows without those that have none of the classes, which must not be given one."""
        rejected = set(map(id_key, self.rejected))
        return rows.subset(torch.tensor([id_key(name) not in rejected for name in rows.ids])) if rejected else rows

    def _refuse_ambiguous_numbers(self, rows: Mapping[str, Rows], train: Labels | None) -> None:
        """Plain row numbers name rows of the unlabeled file. But they may be from before there was one."""
        if not (rows.keys() >= set(LABELLED_SPLITS) and rows["unlabeled"].numbered and self.labels):
            return
        texts = train.texts() if train and train.width == 1 else [""] * len(rows["train"]) * (train is None)
        open_rows = {
            name.removeprefix("train:") for name, text in zip(rows["train"].ids, texts, strict=False) if not text
        }
        if all(name.isdecimal() and name in open_rows for name in self.labels):
            first = next(iter(self.labels))
            raise InputError(
                f"{self.source} names rows by number, which may be those of train or of unlabeled. "
                f"Write its ids as 'train:{first}' or as 'unlabeled:{first}'."
            )

    def apply(self, rows: Mapping[str, Rows], own: Mapping[str, Labels | None], task: str | None) -> dict[str, Labels]:
        """Return the labels of those splits that it can label: the file's, and otherwise the data's ``own``.

        Args:
            task: What the labels are for, if that is known.
        """
        train = own.get("train")
        self._refuse_ambiguous_numbers(rows, train)
        given = Labels.of_text(list(self.labels.values()), str, numbers=self.numbers)
        sets = task == "multilabel" if task else are_label_sets(train or given)
        # Each source may join several labels by a separator of its own.
        typed = joined_texts(given, find_label_names(train) if train else ()) if sets else self.labels.values()
        wanted = dict(zip(map(id_key, self.labels), typed, strict=True))
        used = Counter[str]()
        merged = {}
        for split in (name for name in LABELLED_SPLITS if name in rows):
            ids = rows[split].ids
            keys = list(map(id_key, ids))
            labels = own.get(split) or Labels.of_text([""] * len(ids), str, "indices")
            earlier = joined_texts(labels) if sets else labels.texts()
            texts = [wanted.get(key, label) for key, label in zip(keys, earlier, strict=True)]
            numbers = {**self.numbers, **labels.as_numbers}
            merged[split] = Labels.of_text(texts, partial(self._where, ids), labels.hint, numbers)
            used.update(key for key in keys if key in wanted)
            if changed := sum(old not in ("", new) for old, new in zip(earlier, texts, strict=True)):
                notice(f"{self.source} replaces {counted(changed, 'label')} of the data's own.")
        if shared := [name for name in self.labels if used[id_key(name)] > 1]:
            raise InputError(
                f"{self.source} has {counted(len(shared), 'id')} that several rows share: {listed(shared, 3)}. "
                "Give --data.id a column that names one row, or put those labels in the data."
            )
        if unknown := [name for name in self.labels if id_key(name) not in used]:
            example = next(rows[split].ids[0] for split in merged)
            raise InputError(
                f"{self.source} has {counted(len(unknown), 'id')} that no training or unlabelled row has: "
                f"{listed(unknown, 3)}. Correct or remove those; ids look like {quoted(example)}."
            )
        return merged

    def _where(self, ids: Sequence[str], row: int) -> str:
        return f"{self.source}, id {ids[row]}"


def _label_index(table: Table, id_index: int) -> int | None:
    named = (index for name in TARGET_NAMES if (index := table.find(name)) is not None)
    return next(named, 1 - id_index if len(table.names) == 2 else None)


def id_key(name: str) -> str:
    """Return what makes two ids one. Windows writes paths with backslashes, and macOS takes accents apart."""
    return re.sub(r"^\./|^unlabeled:(?=\d+$)", "", normalize_text(name).replace("\\", "/"))
