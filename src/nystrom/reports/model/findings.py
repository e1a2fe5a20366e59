"""What a report says of a model, given some rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from nystrom.core.messages import listed, notice, warn
from nystrom.inference.contributions import Contributions
from nystrom.inference.drift import Drift, measure_drift
from nystrom.model.network import Network
from nystrom.reports.model import verdict
from nystrom.reports.model.cases import Case, CaseWriter
from nystrom.reports.model.charts import Chart, Exhibit, lay_out
from nystrom.reports.model.diagnostics import diagnose, target_decimals
from nystrom.reports.model.effects import effect_charts
from nystrom.reports.model.overlap import Overlap, find_overlap
from nystrom.reports.model.rows import Predicted, Source
from nystrom.reports.model.subject import facts, target_name
from nystrom.reports.pages import write_page
from nystrom.tasks import Classification
from nystrom.uncertainty.estimates import estimate

LISTED_COLUMNS, DRAWN_COLUMNS, DRIFT_COLUMNS = 15, 6, 8
#: The contributions of more columns than this would hold up every `nystrom test`.
MOST_COLUMNS = 1000


@dataclass(frozen=True)
class Findings:
    """The parts of a report. Those that need what a model did not keep are empty.

    Attributes:
        about: What the checkpoint says of its fit.
        data: Which rows the report is about, in words.
        rows: Those that were scored, if they have labels.
        new: The rows to compare with the training rows, labelled or not.
        training: The training inputs, for their cells and pictures.
        held_out: The fit itself held the scored rows out. Any others are checked for training rows.
        fitted_on: The scored rows are known to be the fit's training data.
        from_training: The rows were held out of the training data, in all of which the worst errors are sought.
    """

    network: Network
    metric: str
    about: Mapping[str, Any]
    data: str
    rows: Predicted | None
    new: Source | None = None
    training: Source | None = None
    held_out: bool = False
    fitted_on: bool = False
    from_training: bool = False

    def write(self, path: Path) -> None:
        """Write the page."""
        # Whoever knows that the rows are the training data has warned of it.
        if self.overlap and not self.fitted_on:
            warn(self.overlap.describe())
        if self.drifted:
            notice(f"These rows have drifted from the training rows in {listed(self.drifted)}.")
        title = f"Predicting {target_name(self.network.schema, '“{}”')}"
        lines = facts(self.network, self.about, self.data)
        write_page(path, "model.html", title=title, facts=lines, findings=self, lay_out=lay_out)

    # How good the model is

    @cached_property
    def overlap(self) -> Overlap | None:
        """The training rows among the scored rows, if there are any."""
        rows = self.rows
        if rows is None or rows.source is None or self.held_out:
            return None
        if self.fitted_on:
            return Overlap(len(rows.ids), len(rows.ids), len(rows.ids))
        return find_overlap(self.network, rows.source.rows)

    def _baseline(self, rows: Predicted) -> Tensor:
        evidence = self.network.evidence
        # A fit from class names alone has seen no majority class.
        if evidence.baseline.numel() and not evidence.from_names_alone:
            return evidence.baseline.cpu()
        return self.network.task.baseline(rows.targets, rows.weights)

    def headline(self) -> str:
        if self.rows is None:
            found = f"Unlike the training rows in {listed(self.drifted)}" if self.drifted else "No column has drifted"
            return f"{found}. The rows have no labels, so the model is not scored."
        target = target_name(self.network.schema, "“{}”")
        return verdict.in_a_sentence(self.network.task, self.rows, self._baseline(self.rows), target)

    def interval(self, rows: Predicted) -> str:
        task = self.network.task
        found = estimate(task, self.metric, rows.outputs, rows.targets, self._baseline(rows), rows.groups, rows.weights)
        if self.overlap and self.overlap.found == len(rows.ids):
            return verdict.with_interval(task, found, "training rows")
        return verdict.with_interval(task, found, "held-out rows" if self.held_out else "rows")

    def own_estimate(self) -> str:
        """Return the estimate with which the fit ended, which holds where the scored rows flatter the model."""
        found = self.network.evidence.estimate(self.network.task, self.metric)
        return verdict.with_interval(self.network.task, found, "rows that it had not seen") if found else ""

    def exhibits(self, rows: Predicted) -> list[Exhibit]:
        task = self.network.task
        return [verdict.score_sheet(task, rows, self._baseline(rows)), *diagnose(task, rows.outputs, rows.targets)]

    # Columns

    @cached_property
    def drift(self) -> list[Drift]:
        """Every column that has drifted, and the most changed of the others."""
        network = self.network
        kept = network.evidence.sample.count and (not network.schema.columns or network.sample_inputs().numel())
        # Without labels the page has nothing else to show, so a model that kept too little is refused.
        if self.new is None or not (kept or self.rows is None):
            return []
        found = measure_drift(network, *self.new.with_table(network.schema))
        return found[: max(DRIFT_COLUMNS, sum(each.drifted for each in found))]

    @property
    def drifted(self) -> list[str]:
        return [each.column for each in self.drift if each.drifted]

    @cached_property
    def _contributions(self) -> Contributions | None:
        schema = self.network.schema
        is_table = (
            schema.kind in ("table", "mixed") and 1 < len(schema.used_inputs) + bool(schema.columns) <= MOST_COLUMNS
        )
        return Contributions(self.network, "The report") if is_table and self.network.evidence.sample.count else None

    def importances(self) -> list[tuple[str, float]]:
        names = self.network.schema.input_names
        found = self._contributions.importances() if self._contributions else {}
        return [(names[column], share) for column, share in found.items()][:LISTED_COLUMNS]

    def effects(self) -> list[Chart]:
        return effect_charts(self._contributions, DRAWN_COLUMNS) if self._contributions else []

    def explained_output(self) -> str:
        """Return in words what a row's contributions add up to."""
        task = self.network.task
        if isinstance(task, Classification) and task.n_outputs == 2:
            return f"the probability of “{task.classes[task.positive]}”"
        if task.classes:
            return "the probability of the likeliest class"
        return "the first target" if task.n_outputs > 1 else "the prediction"

    # Rows

    @cached_property
    def candidates(self) -> Predicted | None:
        """The rows among which the worst errors are sought, each with the most honest outputs that there are."""
        if self.rows is None or not self.from_training:
            return self.rows
        network, sample = self.network, self.network.evidence.sample
        with torch.no_grad():
            outputs = network.head(network.exact_sample_features()).float().cpu()
        in_sample = Predicted(sample.ids, sample.targets.cpu(), outputs)
        return self.rows.joined(self._suspects).joined(in_sample)

    def worst_errors(self, rows: Predicted) -> list[Case]:
        errors = self.network.task.nonconformity(rows.outputs, rows.targets).amax(1)
        return self._writer(rows).wrong_rows(rows, errors.argsort(descending=True, stable=True))

    def suspects(self) -> list[Case]:
        rows = self._suspects
        return self._writer(rows).wrong_rows(rows, torch.arange(len(rows.ids))) if rows.ids else []

    @cached_property
    def _suspects(self) -> Predicted:
        return Predicted.of_kept(self.network.evidence.suspects, self.training)

    def _writer(self, listed_rows: Predicted) -> CaseWriter:
        rows = self.rows or listed_rows
        decimals = target_decimals(self.network.task, rows.outputs, rows.targets)
        return CaseWriter(self.network, self._contributions, decimals)
