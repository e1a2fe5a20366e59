"""A whole prediction: from raw rows to predictions, probabilities, sets or bounds, novelty and reasons.

``read_rows`` reads the inputs by the model's schema. An ``Answerer`` measures them a batch at a time, and joins the
batches into columns. ``answer_frame`` gives those columns to Python, and ``data.formats.output`` writes them.
"""

import math
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from nystrom.backbones import Identity
from nystrom.core.errors import InputError, check_count
from nystrom.core.messages import notice
from nystrom.core.precision import float32_products
from nystrom.core.progress import track
from nystrom.data import Rows, Schema
from nystrom.data.formats.output import Column, Columns, Labels, as_texts, as_typed, valid_text
from nystrom.data.reading.assembly import read_unseen
from nystrom.data.reading.roles import NO_ROLES
from nystrom.data.tables.choices import Names, named_columns
from nystrom.data.tables.records import encode_records, records_of
from nystrom.data.tables.table import Table
from nystrom.examples import Examples
from nystrom.inference.assessment import Assessment, quantile_levels
from nystrom.inference.changed_columns import report_changed_columns
from nystrom.inference.contributions import Contributions
from nystrom.inference.predictor import FoldedScorer
from nystrom.inference.reasons import Reasons
from nystrom.model.network import Network
from nystrom.model.unusual import report_far_rows
from nystrom.ops.distances import squared_distances
from nystrom.tasks import Classification, Task

if TYPE_CHECKING:
    import pandas as pd

BATCH_ROWS, BATCH_NUMBERS = 4096, 2**21
_DATA_FILE = re.compile(r"\S+\.(csv|tsv|txt|jsonl?|ndjson|parquet|xlsx|xlsm)(\.\w+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Question:
    """What to answer besides each row's prediction. ``nystrom predict --help`` describes each."""

    keep: Names = ()
    probabilities: bool = False
    threshold: float | None = None
    coverage: float | None = None
    novelty: bool = False
    explain: int = 0
    quantiles: float | Sequence[float] | None = None
    contributions: bool = False

    def __post_init__(self) -> None:
        # NumPy's and pandas' values become Python's. ``quantile_levels`` reads a float32 as it was typed.
        for name, value in vars(self).items():
            if name != "quantiles" and hasattr(value, "tolist"):
                object.__setattr__(self, name, value.tolist())


PREDICTIONS_ONLY = Question()


def answer_frame(network: Network, inputs: Any, question: Question = PREDICTIONS_ONLY) -> "pd.DataFrame":
    """Return the columns of ``nystrom predict`` for a path, or for what ``preprocess`` takes."""
    import pandas as pd

    table, columns = None, answer_records(network, inputs, question)
    if columns is None:
        rows, table = read_rows(network.schema, inputs)
        columns = Answerer(network, question).answer(rows, table)
    values = dict(enumerate(map(_python_values, columns, columns.values())))
    frame = pd.DataFrame(values, inputs.index if isinstance(inputs, pd.DataFrame | pd.Series) else None, copy=False)
    frame.columns = _pandas_index(*columns).view()
    if network.classes == ["False", "True"]:
        frame["prediction"] = frame["prediction"] == "True"
    if isinstance(inputs, pd.DataFrame) and table is not None:
        # Cells that were copied keep their type, so that they can be joined on.
        copied = dict(zip(frame.columns[3:], _kept_indices(table, question.keep), strict=False))
        if network.schema.id_column and (index := table.find(network.schema.id_column)) is not None:
            copied["id"] = index
        for name, index in copied.items():
            frame[name] = inputs.iloc[:, index].array
    return frame


def as_written(columns: Columns, task: Task) -> Columns:
    """Return the columns for a file, in which predicted classes are numbers only if every class reads as one."""
    if not task.classes:
        return columns
    if not isinstance(task, Classification):
        return {**columns, "prediction": list(map(valid_text, columns["prediction"]))}
    cells = dict(zip([*task.classes, None], as_typed([*map(str, task.classes), ""]), strict=True))
    return {**columns, "prediction": [cells[name] for name in columns["prediction"]]}


def read_rows(schema: Schema, inputs: Any) -> tuple[Rows, Table | None]:
    """Return the rows to answer for under their ids, and their table if they are one."""
    is_text = isinstance(inputs, str) and schema.is_text and not _names_a_file(inputs)
    if isinstance(inputs, str | os.PathLike) and not is_text:
        return read_unseen(inputs, schema)
    rows, table = schema.read(inputs)
    if not len(rows):
        raise InputError("The input has no rows. Give at least one.")
    return NO_ROLES.name_rows(rows, table, schema.id_column), table


def _names_a_file(text: str) -> bool:
    """Whether a string is a path that exists, or a data file's name, whose misspelling must not pass for a text."""
    # os.path, unlike Path, takes a text that is too long to be a file's name.
    return os.path.exists(os.path.expanduser(text)) or bool(_DATA_FILE.fullmatch(text))  # noqa: PTH110, PTH111


def answer_records(network: Network, inputs: Any, question: Question) -> Columns | None:
    """Answer a few plain rows without making a table of them. Return None for any others, and for rows to warn of."""
    schema = network.schema
    if not (schema.kind == "table" and schema.has_column_stage and schema.columns) or question.keep not in ((), []):
        return None
    x = encode_records(inputs, schema.columns)
    if x is None or type(network.backbone) is not Identity:
        return None
    ids = np.arange(len(x)) if schema.id_column is None else _record_ids(inputs, schema.id_column)
    answerer = Answerer(network, question)
    if ids is None or not answerer.scorer.predictor.are_near(x):
        return None
    return answerer.tabulate(ids, [answerer.measure(torch.from_numpy(x).to(network.device))], {})


def _record_ids(inputs: Any, name: str) -> Column | None:
    ids = [record.get(name) for record in records_of(inputs)]
    if not all(type(each) in (int, str) for each in ids):
        return None
    # A frame's own cells keep their type.
    return inputs[name].array if hasattr(inputs, "columns") else as_typed([str(each).strip() for each in ids])


def ids_of(rows: Rows) -> Column:
    """Return the rows' ids as an answer has them."""
    return as_typed(rows.ids) if rows.row_numbers is None else rows.row_numbers


class Answerer:
    """Answers one question, a batch at a time. Making it refuses a question that the network cannot answer."""

    def __init__(self, network: Network, question: Question) -> None:
        _check(question, network)
        self.question = question
        self.scorer = FoldedScorer(network)
        self.network = network = self.scorer.network
        self.assessment = self.reasons = None
        levels = quantile_levels(question.quantiles)
        if question.coverage is not None or question.novelty or levels:
            self.assessment = Assessment(network, question.coverage, question.novelty, levels)
        self.contributions = Contributions(network, "contributions") if question.contributions else None
        if question.explain:
            network.evidence.require("explain")
            with torch.no_grad():
                self.neighbors = self._in_neighbor_space(network.sample_features())
            if network.schema.kind == "table":
                self.reasons = Reasons(network)

    def answer(self, rows: Rows, table: Table | None) -> Columns:
        """Return the columns for rows, which may come from a table."""
        kept = kept_columns(table, self.question.keep)
        return self.tabulate(ids_of(rows), self.measure_rows(rows), kept)

    def measure_rows(self, rows: Rows) -> list[dict[str, Tensor]]:
        """Measure all the rows, and warn of those, and of important columns, that are unlike the training rows."""
        report_far_rows(self.network, Examples.of(rows))
        report_changed_columns(self.scorer, rows)
        size = max(1, BATCH_NUMBERS // math.prod(self.network.schema.shape))
        # The predictor cuts rows into blocks of its own. A backbone and the other answers need small batches.
        if (
            self.assessment
            or self.contributions
            or self.question.explain
            or type(self.network.backbone) is not Identity
        ):
            size = min(size, BATCH_ROWS)
        batches = track(torch.arange(len(rows)).split(size), "Predicting")
        return [self.measure(rows[indices].to(self.network.device)) for indices in batches]

    @torch.no_grad()
    def measure(self, x: Tensor) -> dict[str, Tensor]:
        """Return all that needs the model, on the CPU. Similar rows and reasons are indices."""
        count = int(self.question.explain)
        if not (self.assessment or self.contributions or count):
            return {"scores": self.scorer(x).cpu()}
        features = self.scorer.features(x)
        scores = self.scorer(x, features)
        measured = {"scores": scores}
        if self.assessment:
            measured |= self.assessment(x, features, scores)
        if count:
            with float32_products():
                distances = squared_distances(self._in_neighbor_space(features), self.neighbors)
            measured["similar"] = distances.topk(min(count, len(self.neighbors)), largest=False).indices
        if self.reasons:
            measured["reasons"] = self.reasons(x.cpu(), scores.cpu(), count)
        if self.contributions:
            measured["baseline"], measured["contributions"] = self.contributions(x, scores, features)
        return {name: values.cpu() for name, values in measured.items()}

    def _in_neighbor_space(self, features: Tensor) -> Tensor:
        """Return rows that are near each other where the head treats them alike; embeddings by their direction."""
        novelty = self.network.evidence.novelty
        points = self.network.head.space(features)
        if novelty.by_classes and points.shape == features.flatten(1).shape:
            return novelty.directions_of(points)
        return points

    def tabulate(self, ids: Column, batches: Sequence[dict[str, Tensor]], kept: Columns) -> Columns:
        """Return the columns of batches that are in the order of ``ids``."""
        measured = {name: torch.cat([batch[name] for batch in batches]) for name in batches[0]}
        _refuse_not_finite(measured["scores"], ids)
        first = {"id": ids, **self._predictions(measured["scores"])}
        last = self._requested(measured)
        # A kept column must not replace an answer of the same name.
        kept = {f"input:{name}" if name in first | last else name: cells for name, cells in kept.items()}
        return first | kept | last

    def _predictions(self, scores: Tensor) -> Columns:
        task, threshold = self.network.task, self.question.threshold
        predicted, confidences = task.decode(scores, threshold)
        if not task.classes:
            return {"prediction": predicted.squeeze(1).numpy(), "confidence": confidences.numpy()}
        predictions = (
            Labels(task.classes, predicted.numpy()) if isinstance(task, Classification) else task.values(predicted)
        )
        if threshold is not None:
            if not isinstance(task, Classification):
                notice(f"Each label is predicted where its probability is {threshold} or more.")
            elif task.n_outputs == 2:
                notice(f"{task.classes[task.positive]!r} is predicted where its probability is {threshold} or more.")
            else:
                notice(f"The prediction is left empty where its confidence is below {threshold}.")
                unsure = (confidences.double() < threshold).tolist()
                predictions = [None if empty else name for name, empty in zip(predictions, unsure, strict=True)]
        return {"prediction": predictions, "confidence": confidences.numpy()}

    def _requested(self, measured: dict[str, Tensor]) -> Columns:
        task = self.network.task
        names = [valid_text(str(name)) for name in task.classes]
        columns: Columns = {}
        if self.question.probabilities:
            probabilities = task.predictive_mean(measured["scores"]).numpy()
            columns |= {f"probability:{name}": probabilities[:, index] for index, name in enumerate(task.classes)}
        if "set" in measured:
            columns["set"] = ["|".join(compress(names, row)) for row in measured["set"].tolist()]
        bounds = [name for name in measured if name in ("lower", "upper") or name.startswith("quantile:")]
        columns |= {name: measured[name].squeeze(1).numpy() for name in bounds}
        if "novelty" in measured:
            # A row too far out for float32 is as novel as can be.
            columns["novelty"] = measured["novelty"].nan_to_num(1.0).numpy()
        if "similar" in measured:
            columns["similar"] = _joined(self.network.evidence.sample.ids, measured["similar"])
        if self.reasons:
            columns["reasons"] = _joined(self.network.schema.input_names, measured["reasons"])
        if self.contributions:
            columns["baseline"] = measured["baseline"].squeeze(1).numpy()
            for name, values in zip(self.contributions.names, measured["contributions"].unbind(1), strict=True):
                columns[f"contribution:{name}"] = values.squeeze(1).numpy()
        return columns


def kept_columns(table: Table | None, names: Names) -> Columns:
    """Return the named columns of the inputs, as typed."""
    if table is not None:
        return {table.names[index]: _kept_cells(table, index) for index in _kept_indices(table, names)}
    if names or names == 0:
        raise InputError("keep names columns, but the inputs have no named columns. Leave it out.")
    return {}


def _kept_cells(table: Table, index: int) -> list[Any]:
    """Return a column as numbers if it is, and else as texts with their outer spaces."""
    cells = as_typed(table.texts(index))
    if index in table.untrimmed and all(isinstance(cell, str) for cell in cells):
        return list(map(valid_text, table.untrimmed[index].to_pylist()))
    return cells


def _kept_indices(table: Table, names: Names) -> list[int]:
    return list(dict.fromkeys(named_columns(table, names, "keep"))) if names or names == 0 else []


def _check(question: Question, network: Network) -> None:
    check_count("explain", question.explain, least=0)
    if not network.classes and (question.probabilities or question.threshold is not None):
        raise InputError(
            f"{'probabilities' if question.probabilities else 'threshold'} needs classes, but the task is regression. "
            "For a range around each prediction, ask for coverage 0.9."
        )
    if question.threshold is not None and not 0 <= question.threshold <= 1:
        raise InputError(f"threshold is {question.threshold}. Give a probability from 0 to 1, such as 0.3.")


def _refuse_not_finite(scores: Tensor, ids: Column) -> None:
    finite = np.isfinite(scores.numpy())
    if not finite.all():
        failed = np.flatnonzero(~finite.all(1))
        others = f" (and {len(failed) - 1:,} more)" if len(failed) > 1 else ""
        raise InputError(
            f"The prediction for the row with id {ids[failed[0]]}{others} is not finite, so nothing was "
            "written. Correct its extreme values; if it has none, fit the model again."
        )


def _joined(names: Sequence[str], indices: Tensor) -> list[str]:
    return [valid_text("|".join(names[index] for index in row)) for row in indices.tolist()]


@lru_cache
def _pandas_index(*names: str) -> Any:
    """Return the names as an index. Making one of texts takes longer than predicting a row does."""
    import pandas as pd

    return pd.Index(names)


@lru_cache(typed=True)
def _pandas_array(*values: Any) -> Any:
    """Return values with the dtype that pandas gives them."""
    import pandas as pd

    return pd.Series(values).values


def _python_values(name: str, column: Any) -> Any:
    """Return a column as a DataFrame has it. Several targets are a list, but text in a bound, as released."""
    if isinstance(column, Labels):
        return _pandas_array(*column.names).take(column.indices)
    if not isinstance(column, np.ndarray) or column.dtype.kind != "f":
        return column
    if column.ndim == 1:
        return column.astype(np.float64)
    return as_texts(column) if name in ("lower", "upper") else column.tolist()
