"""A comparison's records, and their means over seeds."""

import statistics
from dataclasses import dataclass
from functools import cached_property
from typing import Any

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

    @cached_property
    def rows(self) -> list[Row]:
        groups: dict[tuple[str, Any, Any], list[Record]] = {}
        for record in self.records:
            if "error" not in record:
                groups.setdefault((record["head"], record["size"], record["shots"]), []).append(record)
        rows = []
        for key, group in groups.items():
            values = {name: [record[name] for record in group] for name in MEASURES if name in group[0]}
            mean = {name: statistics.fmean(column) for name, column in values.items()}
            deviation = {name: statistics.stdev(column) for name, column in values.items() if len(column) > 1}
            rows.append(Row(*key, len(group), group[0]["unlabeled"], mean, deviation))
        return rows

    def has(self, measure: str) -> bool:
        return any(measure in row.mean for row in self.rows)

    @property
    def skipped(self) -> dict[str, str]:
        """Why each head that failed did so."""
        return {record["head"]: record["error"] for record in self.records if "error" in record}

    def advice(self) -> dict[str, str]:
        """Name the best head, and the cheapest ones within a point of it, by validation scores alone."""
        rows = [row for row in self.rows if "val" in row.mean]
        if not rows or len({row.shots for row in rows}) > 1:
            return {}
        best = max(rows, key=lambda row: (row.mean["val"], -row.mean["stored_numbers"]))
        close = [row for row in rows if row.mean["val"] >= best.mean["val"] - 0.01]
        costs = {
            "Smallest": "stored_numbers",
            "Fastest to predict": "predict_microseconds",
            "Fastest to fit": "fit_seconds",
        }
        return {"Best on validation": best.name} | {
            f"{label} within a point": min(close, key=lambda row: row.mean[cost]).name for label, cost in costs.items()
        }
