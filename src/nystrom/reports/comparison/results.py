"""A comparison's records, and their means over seeds."""

import math
import statistics
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from nystrom.uncertainty.estimates import interval

#: One fit: head, size, shots and seed; then those of MEASURES that were taken, or an error.
Record = dict[str, Any]

MEASURES = (
    "val",
    "test",
    "kernel_error",
    "trained_parameters",
    "stored_numbers",
    "fit_seconds",
    "predict_microseconds",
)
COSTS = {"Smallest": "stored_numbers", "Fastest to predict": "predict_microseconds", "Fastest to fit": "fit_seconds"}
#: A head is about as good as the best if it ties, or is within this: a point of a score, or 1% of an error.
CLOSE = 0.01


@dataclass(frozen=True)
class Row:
    """One head at one size and number of shots, over its seeds."""

    head: str
    size: float | None
    shots: int | None
    seeds: int
    unlabeled: bool
    mean: dict[str, float]
    deviation: dict[str, float]
    #: The mean over seeds of the validation score's bootstrap samples, which are of the same rows for every head.
    resampled: np.ndarray | None = None
    peer: bool = False
    #: How many of the seeds have a validation score. Folds are fitted only for the first.
    validated: int = 0

    @property
    def name(self) -> str:
        return self.head if self.size is None else f"{self.head} ({self.size})"


@dataclass(frozen=True)
class Results:
    """All records, with what the report must say about them."""

    records: list[Record]
    metric: str
    data: str
    classes: list[Any]
    notes: list[str]
    #: 1 if a higher score is better, and -1 if a lower is.
    direction: int = 1
    #: For each head and size, the flags that give it to ``nystrom fit``.
    flags: dict[tuple[str, float | None], str] = field(default_factory=dict)

    @cached_property
    def rows(self) -> list[Row]:
        groups: dict[tuple[str, Any, Any], list[Record]] = {}
        for record in self.records:
            if "error" not in record:
                groups.setdefault((record["head"], record["size"], record["shots"]), []).append(record)
        rows = []
        for key, group in groups.items():
            found = {name: [record[name] for record in group if name in record] for name in (*MEASURES, "resampled")}
            samples = found.pop("resampled")
            mean = {name: statistics.fmean(column) for name, column in found.items() if column}
            deviation = {name: float(np.std(column, ddof=1)) for name, column in found.items() if len(column) > 1}
            resampled = np.mean(samples, 0) if samples else None
            first = group[0]
            validated = len(found["val"])
            rows.append(
                Row(*key, len(group), first["unlabeled"], mean, deviation, resampled, "peer" in first, validated)
            )
        return rows

    def has(self, measure: str) -> bool:
        return any(measure in row.mean for row in self.rows)

    @property
    def skipped(self) -> dict[str, str]:
        """Why each head that failed did so."""
        return {record["head"]: record["error"] for record in self.records if "error" in record}

    @cached_property
    def best(self) -> Row | None:
        """The row with the best validation score, unless the rows differ in their labels."""
        return self._best_of(self.rows)

    @cached_property
    def best_head(self) -> Row | None:
        """The best row that is no peer, since ``nystrom fit`` cannot fit those."""
        return self._best_of([row for row in self.rows if not row.peer])

    @property
    def best_flags(self) -> str:
        head = self.best_head
        return self.flags.get((head.head, head.size), "") if head else ""

    def _best_of(self, among: list[Row]) -> Row | None:
        rows = [row for row in among if math.isfinite(row.mean.get("val", math.nan))]
        if not rows or len({row.shots for row in rows}) > 1:
            return None
        return max(rows, key=lambda row: (self.direction * row.mean["val"], -row.mean.get("stored_numbers", 0)))

    def difference(self, row: Row) -> tuple[float, float, float] | None:
        """Return a row's validation score less the best, and a paired 95% interval for that."""
        best = self.best
        if best is None or best.resampled is None or row.resampled is None:
            return None
        return row.mean["val"] - best.mean["val"], *interval(row.resampled - best.resampled)

    def is_tied(self, row: Row) -> bool:
        """Whether the validation rows cannot tell it from the best."""
        difference = self.difference(row)
        return row is self.best or (difference is not None and difference[1] <= 0 <= difference[2])

    def advice(self) -> dict[str, str]:
        """Name the best, or all that tie, and the cheapest rows that are about as good; by validation alone."""
        if (best := self.best) is None:
            return {}
        tied = [best, *(row for row in self.rows if row is not best and self.is_tied(row))]
        advice = {"Best on validation" if len(tied) == 1 else "Tied on validation": ", ".join(row.name for row in tied)}
        margin = CLOSE * (1 if self.direction > 0 else best.mean["val"])
        close = [
            row
            for row in self.rows
            if self.is_tied(row) or abs(row.mean.get("val", math.inf) - best.mean["val"]) <= margin
        ]
        for label, cost in COSTS.items():
            if measured := [row for row in close if cost in row.mean]:
                advice[f"{label}, and about as good"] = min(measured, key=lambda row: row.mean[cost]).name
        return advice
