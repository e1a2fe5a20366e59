"""From rows to the columns that ``predict`` writes."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from nystrom.core.errors import InputError, check_count
from nystrom.core.messages import notice
from nystrom.core.output_table import OutputTable, decimals
from nystrom.core.precision import float32_products
from nystrom.core.progress import track
from nystrom.data.reading.assembly import read_unseen
from nystrom.data.reading.roles import NO_ROLES
from nystrom.data.tables.choices import Names, named_columns
from nystrom.data.tables.table import Table
from nystrom.examples import Examples
from nystrom.inference.assessed import Assessed
from nystrom.inference.influence import Influence
from nystrom.inference.predictor import Predictor
from nystrom.model.network import Network
from nystrom.model.unusual import report_far_rows
from nystrom.ops.distances import squared_distances

BATCH_ROWS, BATCH_NUMBERS = 4096, 2**21

#: What one batch yields: tensors, and lists of text, with an entry for each row.
Measured = dict[str, Tensor | list[str]]


@dataclass(frozen=True)
class Question:
    """What to answer besides each row's prediction. ``nystrom predict --help`` describes each."""

    keep: Names = ()
    probabilities: bool = False
    threshold: float | None = None
    coverage: float | None = None
    novelty: bool = False
    explain: int = 0


class Answerer:
    """Answers one question, a batch at a time. Making it refuses a question that the network cannot answer."""

    def __init__(self, network: Network, question: Question) -> None:
        self.network, self.question, self.task = network, question, network.task
        self.task.check_request(probabilities=question.probabilities, threshold=question.threshold)
        check_count("explain", question.explain, least=0)
        self.assessed = Assessed(network, question.coverage, question.novelty)
        has_backbone = self.assessed.folded.backbone is not None
        self.predictor = None if has_backbone or network.device.type != "cpu" else Predictor.of_network(network)
        if question.explain:
            network.evidence.require("explain")
            self.influence = Influence(network, "explain") if network.schema.kind == "table" else None
            with torch.no_grad():
                self.neighbors, self.ids = self._placed(network.sample_features()), network.evidence.sample.ids

    def _placed(self, features: Tensor) -> Tensor:
        novelty, placed = self.network.evidence.novelty, self.network.head.space(features)
        return (
            novelty.directions_of(placed)
            if novelty.by_classes and placed.shape == features.flatten(1).shape
            else placed
        )

    @torch.no_grad()
    def measure(self, x: Tensor) -> Measured:
        """Return all that needs the model, on the CPU."""
        question = self.question
        scores = torch.from_numpy(self.predictor.scores(x.numpy())) if self.predictor else None
        if scores is not None and not (question.coverage or question.novelty or question.explain):
            return {"scores": scores.float()}
        features = self.assessed.folded.features(x)
        outputs = {name: value.cpu() for name, value in self.assessed.assess(x, features, scores).items()}
        measured: Measured = {**outputs}
        if question.explain:
            with float32_products():
                distances = squared_distances(self._placed(features), self.neighbors)
            nearest_rows = distances.topk(min(question.explain, len(self.ids)), largest=False).indices.tolist()
            measured["similar"] = ["|".join(self.ids[place] for place in row) for row in nearest_rows]
            if self.influence:
                measured["reasons"] = list(
                    map("|".join, self.influence.reasons(x.cpu(), outputs["scores"], question.explain))
                )
        return measured

    def tabulate(self, ids: Sequence[str], batches: Sequence[Measured], kept: OutputTable) -> OutputTable:
        """Return the table of batches that are in the order of ``ids``, refusing a prediction that is not finite."""
        question, parts = self.question, {name: [batch[name] for batch in batches] for name in batches[0]}
        tensors = {name: torch.cat(part) for name, part in parts.items() if isinstance(part[0], Tensor)}  # type: ignore[arg-type]
        scores = tensors["scores"]
        if len(failed := (~scores.isfinite().all(1)).nonzero()[:, 0]):
            others = f" (and {len(failed) - 1:,} more)" if len(failed) > 1 else ""
            raise InputError(
                f"The prediction for the row with id {ids[int(failed[0])]}{others} is not finite, so nothing was "
                "written. Correct its extreme values; if it has none, fit the model again."
            )
        table = OutputTable({})
        if question.probabilities:
            table |= self.task.probabilities(scores)
        if question.coverage:
            table |= self.task.describe_region(tensors)
        if question.novelty:
            # A row too far out for float32 is as strange as can be.
            table |= OutputTable({"novelty": decimals(tensors["novelty"].nan_to_num(1.0))}, ["novelty"])
        table |= OutputTable({name: list(chain(*part)) for name, part in parts.items() if name not in tensors})
        if question.threshold is not None:
            notice(self.task.describe_threshold(question.threshold))
        first = OutputTable.as_typed({"id": ids}) | self.task.answer(scores, question.threshold)
        return first | _renamed(kept, {*first.columns, *table.columns}) | table


def answer_inputs(network: Network, inputs: Any, question: Question) -> OutputTable:
    """Answer for what ``preprocess`` takes, or for a path, in this process."""
    schema = network.schema
    # os.path.exists, unlike Path's, takes a text that is too long to be a file's name.
    is_text = isinstance(inputs, str) and schema.is_text and not os.path.exists(inputs) and " " in inputs  # noqa: PTH110
    if isinstance(inputs, str | os.PathLike) and not is_text:
        rows, table = read_unseen(inputs, schema)
    else:
        rows, table = schema.read(inputs)
        rows = NO_ROLES.name_rows(rows, table, schema.id_column)
    if not len(rows):
        raise InputError("The input has no rows. Give at least one.")
    answerer, kept = Answerer(network, question), kept_columns(table, question.keep)
    size = max(1, min(BATCH_ROWS, BATCH_NUMBERS // math.prod(schema.shape)))
    report_far_rows(network, Examples.of(rows))
    indices = track(torch.arange(len(rows)).split(size), "Predicting")
    batches = [answerer.measure(rows[index].to(network.device)) for index in indices]
    return answerer.tabulate(rows.ids, batches, kept)


def kept_columns(table: Table | None, names: Names) -> OutputTable:
    """Return the named columns of the inputs, as typed."""
    if not names and names != 0:
        return OutputTable({})
    if table is None:
        raise InputError("keep names columns, but the inputs have no named columns. Leave it out.")
    return OutputTable.as_typed(
        {table.names[place]: table.texts(place) for place in named_columns(table, names, "keep")}
    )


def _renamed(kept: OutputTable, taken: set[str]) -> OutputTable:
    """A kept column must not replace an answer of the same name."""
    names = {name: f"input:{name}" if name in taken else name for name in kept.columns}
    return OutputTable(
        {names[name]: cells for name, cells in kept.columns.items()}, [names[name] for name in kept.numeric]
    )
