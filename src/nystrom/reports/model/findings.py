"""What a report says of a model, given some rows that it was not fitted to."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import compress
from pathlib import Path

import torch
from torch import Tensor

from nystrom.core.messages import listed, notice, shown
from nystrom.data import Rows
from nystrom.data.tables.table import Table
from nystrom.inference.contributions import Contributions
from nystrom.inference.drift import Drift, measure_drift
from nystrom.model.network import Network
from nystrom.reports.model.charts import Chart, Exhibit, Sheet, lay_out
from nystrom.reports.model.diagnostics import diagnose
from nystrom.reports.model.effects import effect_charts
from nystrom.reports.pages import write_page
from nystrom.reports.previews import Preview, preview
from nystrom.tasks import Classification
from nystrom.uncertainty.estimates import estimate

LISTED_ROWS, LISTED_COLUMNS, DRAWN_COLUMNS, LISTED_REASONS = 24, 15, 6, 3
THUMBNAIL = 96
#: The contributions of more columns than this would hold up every `nystrom test`.
MOST_COLUMNS = 1000


@dataclass(frozen=True)
class Predicted:
    """Labelled rows and the outputs that they got. ``source`` has their inputs under the same ids, if it is at hand."""

    ids: Sequence[str]
    targets: Tensor
    outputs: Tensor
    source: Rows | None = None
    groups: Tensor | None = None


@dataclass(frozen=True)
class Case:
    """One row, as a report lists it."""

    id: str
    target: str
    prediction: str
    confidence: str
    preview: Preview | None
    reasons: str = ""


@dataclass(frozen=True)
class Findings:
    """The parts of a report. Those that need what a model did not keep are empty.

    Attributes:
        about: Which rows were scored, in words.
        training: The training inputs, for their pictures.
        new: The rows to compare with the training rows, labelled or not, and their table if they are one.
    """

    network: Network
    metric: str
    rows: Predicted | None
    about: str
    training: Rows | None = None
    new: tuple[Rows, Table | None] | None = None

    def write(self, path: Path, title: str) -> None:
        """Write the page."""
        if drifted := [each.column for each in self.drift if each.drifted]:
            notice(f"These rows have drifted from the training rows in {listed(drifted)}.")
        write_page(path, "model.html", title=title, findings=self, lay_out=lay_out)

    def _baseline(self, rows: Predicted) -> Tensor:
        kept = self.network.evidence.baseline
        return kept.cpu() if kept.numel() else self.network.task.baseline(rows.targets)

    def headline(self) -> str:
        task, rows = self.network.task, self.rows
        if rows is None:
            drifted = [each.column for each in self.drift if each.drifted]
            found = f"Unlike the training rows in {listed(drifted)}" if drifted else "No column has drifted"
            return f"{found}. The rows have no labels, so the model is not scored."
        return estimate(task, self.metric, rows.outputs, rows.targets, self._baseline(rows), rows.groups).describe(task)

    def exhibits(self, rows: Predicted) -> list[Exhibit]:
        task, weights = self.network.task, torch.ones(len(rows.ids))
        ours, trivial = (
            task.score(outputs, rows.targets, weights).metrics
            for outputs in (rows.outputs, self._baseline(rows).expand_as(rows.outputs))
        )
        lines = [[name, shown(name, ours[name]), shown(name, trivial[name])] for name in ours if name != "samples"]
        scores = Sheet("Scores", ["Metric", "Model", task.baseline_name.capitalize()], lines)
        return [scores, *diagnose(task, rows.outputs, rows.targets)]

    @cached_property
    def drift(self) -> list[Drift]:
        """Every column that has drifted, and the most changed of the others."""
        network = self.network
        kept = network.evidence.sample.count and (not network.schema.columns or network.sample_inputs().numel())
        # Without labels the page has nothing else to show, so a model that kept too little is refused.
        if self.new is None or not (kept or self.rows is None):
            return []
        found = measure_drift(network, *self.new)
        return found[: max(LISTED_COLUMNS, sum(each.drifted for each in found))]

    @cached_property
    def _contributions(self) -> Contributions | None:
        schema = self.network.schema
        is_table = (
            schema.kind in ("table", "mixed") and 1 < len(schema.used_inputs) + bool(schema.columns) <= MOST_COLUMNS
        )
        return Contributions(self.network, "The report") if is_table and self.network.evidence.sample.count else None

    def importances(self) -> list[tuple[str, float]]:
        names, found = self.network.schema.input_names, self._contributions.importances() if self._contributions else {}
        return [(names[column], share) for column, share in found.items()][:LISTED_COLUMNS]

    def effects(self) -> list[Chart]:
        return effect_charts(self._contributions, DRAWN_COLUMNS) if self._contributions else []

    def worst_errors(self, rows: Predicted) -> list[Case]:
        order = (
            self.network.task.nonconformity(rows.outputs, rows.targets).amax(1).argsort(descending=True, stable=True)
        )
        return self._cases(rows, order[:LISTED_ROWS], explained=True)

    def suspects(self) -> list[Case]:
        kept = self.network.evidence.suspects
        rows = Predicted(kept.ids, kept.targets.cpu(), kept.values.cpu(), self.training)
        return self._cases(rows, torch.arange(min(kept.count, LISTED_ROWS))) if kept.count else []

    def _cases(self, rows: Predicted, places: Tensor, *, explained: bool = False) -> list[Case]:
        """Return those of the rows whose prediction is not their target."""
        task, schema, ids = self.network.task, self.network.schema, [rows.ids[place] for place in places.tolist()]
        predicted, confidences = task.decode(rows.outputs[places])
        sure = ["" if value != value else f"{value:.1%}" for value in confidences.tolist()]
        texts = task.describe(rows.targets[places]), task.describe(predicted), sure
        cases = [Case(*cells, None) for cells in zip(ids, *texts, strict=True)]
        wrong = [case.target != case.prediction for case in cases]
        if not (rows.source and (schema.has_items or (explained and self._contributions))):
            return list(compress(cases, wrong))
        # Ids may repeat. Rows that are the source's own are found by their place, and others only if theirs is unique.
        names = list(rows.source.ids)
        counts = Counter(names)
        found = {name: place for place, name in enumerate(names) if counts[name] == 1}
        sources = places.tolist() if list(rows.ids) == names else list(map(found.get, ids))
        for number, place in enumerate(sources):
            if place is not None and wrong[number]:
                item = preview(rows.source, place, schema, THUMBNAIL) if schema.has_items else None
                reasons = self._reasons(rows.source[torch.tensor([place])]) if explained else ""
                cases[number] = replace(cases[number], preview=item, reasons=reasons)
        return list(compress(cases, wrong))

    def _reasons(self, x: Tensor) -> str:
        """Return a row's largest contributions, with their signs."""
        if not (contributions := self._contributions):
            return ""
        with torch.no_grad():
            values = contributions(x := x.to(self.network.device), contributions.scorer(x))[1][0, :, 0]
        largest = values.abs().argsort(descending=True, stable=True)[:LISTED_REASONS].tolist()
        sizes = [f"{value:+.1%}" if self.network.classes else f"{value:+,.4g}" for value in values.tolist()]
        return ", ".join(f"{contributions.names[each]} {sizes[each]}" for each in largest)

    def explained_output(self) -> str:
        """Return in words what the worst errors' contributions add up to."""
        task = self.network.task
        if isinstance(task, Classification) and task.n_outputs == 2:
            return f"the probability of {task.classes[task.positive]}"
        if task.classes:
            return "the probability of the likeliest class"
        return "the first target" if task.n_outputs > 1 else "the prediction"
