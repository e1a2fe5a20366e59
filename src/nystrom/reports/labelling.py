"""The sheet on which a user labels suggested rows in a browser."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import torch

from nystrom.core.messages import notice
from nystrom.data import Dataset, Rows, Split
from nystrom.data.reading.label_file import LABELLED_SPLITS, LabelFile, id_key
from nystrom.data.targets.names import NO_NAMES, ClassNames
from nystrom.reports.pages import write_page
from nystrom.reports.previews import Preview, preview

PICTURE_SIDE = 224
MOST_ROWS = 1000


@dataclass(frozen=True)
class Suggestions:
    """Rows to label, with the model's guess for each, and the labels of ``--data.labels`` so far."""

    rows: Rows
    dataset: Dataset
    guesses: list[str]
    earlier: LabelFile | None
    source: str
    names: ClassNames = NO_NAMES
    given_task: str | None = None

    def write_sheet(self, path: Path) -> None:
        schema, ids = self.dataset.schema, self.rows.ids[:MOST_ROWS]
        if len(self.rows) > MOST_ROWS:
            notice(f"The sheet shows the first {MOST_ROWS:,} suggestions. Label those, and ask again.")
        cards = [
            (self._sheet_id(name), self.guesses[at], preview(self.rows, at, schema, PICTURE_SIDE))
            for at, name in enumerate(ids)
        ]
        labels = self._earlier_labels()
        fixed = self._own_counts(labels)
        in_file = {name for label in labels.values() for name in label}
        classes = [*map(str, schema.classes), *self.names.missing_from(schema.classes)]
        # Several labels that only the file has may be a slip, which the user can correct.
        only_in_file = schema.task == "multilabel" and self.earlier and not (fixed or self.given_task)
        data = {
            "file": {
                "labels": [(self._sheet_id(name), label) for name, label in labels.items()],
                "renamed": list(self.earlier.renamed.items()) if self.earlier else [],
                "changed": Path(self.earlier.source).expanduser().stat().st_mtime if self.earlier else 0,
            },
            "named": [str(name) for name in classes if name in self.names],
            "classes": classes,
            "fromFile": sorted(name for name in in_file if name not in fixed and name not in self.names),
            "fixed": list(fixed.items()),
            "task": "classification" if only_in_file else schema.task,
            "key": _digest(self.source),
            "marks": self._marks(),
        }
        earlier = [(self._sheet_id(name), "", shown) for name, shown in self._previews(list(labels)[-MOST_ROWS:])]
        write_page(path, "labelling.html", title="Label these next", cards=cards, earlier_cards=earlier, data=data)

    def _sheet_id(self, name: str) -> str:
        """Beside the rows of a train file, a row number says that it is one of the unlabeled file."""
        return f"unlabeled:{name}" if name.isdecimal() and len(self.dataset.numbering) > 1 else name

    def _earlier_labels(self) -> dict[str, list[str]]:
        """Return the classes of each id in the file, as the data spells the id."""
        if self.earlier is None:
            return {}
        by_id = self.earlier.classes_by_id(sets=self.dataset.schema.task == "multilabel")
        known = {id_key(name): name for split in self._splits for name in split.rows.ids}
        return {known.get(id_key(name), name): label for name, label in by_id.items()}

    @property
    def _splits(self) -> list[Split]:
        return [self.dataset.splits[name] for name in LABELLED_SPLITS if name in self.dataset.splits]

    def _own_counts(self, in_file: dict[str, list[str]]) -> Counter[str]:
        """Count the labels that the data has itself."""
        train, schema = self.dataset.splits.get("train"), self.dataset.schema
        if train is None or train.targets is None or not schema.classes:
            return Counter()
        own = train.targets[torch.tensor([name not in in_file for name in train.rows.ids], dtype=torch.bool)]
        counts = (schema.to_task().dense(own) > 0).sum(0).tolist() if len(own) else []
        return +Counter(dict(zip(map(str, schema.classes), counts, strict=False)))

    def _previews(self, names: list[str]) -> list[tuple[str, Preview | None]]:
        """A row that has none of the classes has left the data set, and is shown by its id alone."""
        places = {name: (split.rows, place) for split in self._splits for place, name in enumerate(split.rows.ids)}
        schema = self.dataset.schema
        return [(name, preview(*places[name], schema, PICTURE_SIDE) if name in places else None) for name in names]

    def _marks(self) -> list[tuple[str, str]]:
        """Return what the row numbers of each file start with on this sheet, and the mark that the browser keeps."""
        numbering = self.dataset.numbering
        return [(f"{name}:" if len(numbering) > 1 else "", _digest(mark)) for name, mark in numbering.items()]


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
