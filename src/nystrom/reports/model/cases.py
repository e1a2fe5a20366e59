"""Single rows as a report lists them: what is true, what was predicted, and the columns behind that."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from nystrom.inference.contributions import Contributions
from nystrom.model.network import Network
from nystrom.reports.model import rounding
from nystrom.reports.model.rows import Predicted
from nystrom.reports.previews import Preview, describe_cells, preview

LISTED_ROWS, LISTED_REASONS = 15, 3
THUMBNAIL = 96


@dataclass(frozen=True)
class Reason:
    """One of a row's columns, its cell, and what it adds to the prediction if that is known."""

    column: str
    cell: str
    contribution: str = ""


@dataclass(frozen=True)
class Case:
    """One row. ``size`` is the confidence in a wrong class, or a number's error."""

    id: str
    row_number: int | None
    target: str
    prediction: str
    size: str
    preview: Preview | None
    reasons: Sequence[Reason]


@dataclass(frozen=True)
class CaseWriter:
    """Describes rows, with each regression target rounded to its ``decimals``."""

    network: Network
    contributions: Contributions | None
    decimals: Sequence[int]

    def wrong_rows(self, rows: Predicted, order: Tensor) -> list[Case]:
        """Return those of the first rows in this order whose prediction is not their target."""
        indices = order[:LISTED_ROWS]
        answers = self._answers(rows.targets[indices], rows.outputs[indices])
        source, schema = rows.source, self.network.schema
        # Ids may repeat. Rows that are the source's own are found by their index, and others only if theirs is unique.
        is_aligned = source is not None and list(rows.ids) == list(source.rows.ids)
        cases = []
        for index, (target, prediction, size) in zip(indices.tolist(), answers, strict=True):
            if target == prediction:
                continue
            name = rows.ids[index]
            found = source.index_of(name) if source and not is_aligned else index
            if source is None or found is None:
                cases.append(Case(name, None, target, prediction, size, None, ()))
                continue
            item = preview(source.rows, found, schema, THUMBNAIL) if schema.has_items else None
            has_columns = self.contributions or schema.columns
            reasons = self._reasons(source.rows[torch.tensor([found])]) if has_columns else []
            cases.append(Case(name, source.row_number(name), target, prediction, size, item, reasons))
        return cases

    def _answers(self, targets: Tensor, outputs: Tensor) -> list[tuple[str, str, str]]:
        """Return each row's target, prediction and size of error."""
        task = self.network.task
        predicted, confidences = task.decode(outputs)
        if task.classes:
            sizes = ["" if value != value else rounding.percent(value) for value in confidences.tolist()]
            return list(zip(task.describe(targets), task.describe(predicted), sizes, strict=True))
        errors = predicted.double() - targets
        return list(zip(self._numbers(targets), self._numbers(predicted), self._numbers(errors, "+"), strict=True))

    def _numbers(self, values: Tensor, sign: str = "") -> list[str]:
        def describe(row: list[float]) -> str:
            return "; ".join(rounding.number(*pair, sign) for pair in zip(row, self.decimals, strict=True))

        return list(map(describe, values.tolist()))

    @torch.no_grad()
    def _reasons(self, x: Tensor) -> list[Reason]:
        """Return the columns with the largest contributions to one row or, where there are none, its first."""
        cells, contributions = describe_cells(x[0], self.network.schema), self.contributions
        if contributions is None:
            used = [name for name in self.network.schema.used_names if name in cells]
            return [Reason(name, cells[name]) for name in used[:LISTED_REASONS]]
        x = x.to(self.network.device)
        values = contributions(x, contributions.scorer(x))[1][0, :, 0]
        reasons = []
        for index in values.abs().argsort(descending=True, stable=True)[:LISTED_REASONS].tolist():
            name, value = contributions.names[index], float(values[index])
            size = f"{value:+z.1%}" if self.network.classes else rounding.number(value, self.decimals[0], "+")
            reasons.append(Reason(name, cells.get(name, ""), size))
        return reasons
