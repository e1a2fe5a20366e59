"""What a report says of a model, given some rows that it was not fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import torch
from torch import Tensor

from nystrom.core.messages import shown
from nystrom.data import Rows
from nystrom.inference.influence import Influence
from nystrom.model.network import Network
from nystrom.reports.model.charts import Chart, Exhibit, Series, Sheet, lay_out
from nystrom.reports.model.diagnostics import diagnose
from nystrom.reports.pages import write_page
from nystrom.reports.previews import Preview, preview
from nystrom.tasks import Classification
from nystrom.uncertainty.estimates import estimate

LISTED_ROWS, LISTED_COLUMNS, DRAWN_COLUMNS, DRAWN_OUTPUTS = 24, 15, 6, 4
THUMBNAIL = 96
#: Shuffling each of more columns than this would hold up every `nystrom test`.
MOST_COLUMNS = 2000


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


@dataclass(frozen=True)
class Findings:
    """The parts of a report. Those that need what a model did not keep are empty.

    Attributes:
        about: Which rows were scored, in words.
        training: The training inputs, for their pictures.
    """

    network: Network
    metric: str
    rows: Predicted
    about: str
    training: Rows | None = None

    def write(self, path: Path, title: str) -> None:
        """Write the page."""
        write_page(path, "model.html", title=title, findings=self, lay_out=lay_out)

    @property
    def _baseline(self) -> Tensor:
        kept = self.network.evidence.baseline
        return kept.cpu() if kept.numel() else self.network.task.baseline(self.rows.targets)

    def headline(self) -> str:
        task, rows = self.network.task, self.rows
        return estimate(task, self.metric, rows.outputs, rows.targets, self._baseline, rows.groups).describe(task)

    def exhibits(self) -> list[Exhibit]:
        task, rows, weights = self.network.task, self.rows, torch.ones(len(self.rows.ids))
        ours, trivial = (
            task.score(outputs, rows.targets, weights).metrics
            for outputs in (rows.outputs, self._baseline.expand_as(rows.outputs))
        )
        lines = [[name, shown(name, ours[name]), shown(name, trivial[name])] for name in ours if name != "samples"]
        scores = Sheet("Scores", ["Metric", "Model", task.baseline_name.capitalize()], lines)
        return [scores, *diagnose(task, rows.outputs, rows.targets)]

    @cached_property
    def _influence(self) -> Influence | None:
        schema = self.network.schema
        known = schema.kind == "table" and schema.shape[0] <= MOST_COLUMNS and self.network.evidence.sample.count
        return Influence(self.network, "The report") if known else None

    def importances(self) -> list[tuple[str, float]]:
        if not (influence := self._influence):
            return []
        return [(influence.names[column], share) for column, share in influence.importances.items()][:LISTED_COLUMNS]

    def effects(self) -> list[Chart]:
        """Return the charts of the most important columns, on one scale so that their sizes compare."""
        if not (influence := self._influence):
            return []
        charts = [self._effect(influence, each) for each in list(influence.importances)[:DRAWN_COLUMNS]]
        heights = [height for chart in charts for series in chart.series for height in series.y]
        return [replace(chart, y_range=(min(heights), max(heights))) for chart in charts]

    def _effect(self, influence: Influence, column: int) -> Chart:
        values, means = influence.effect(column)
        described = self.network.schema.columns[column : column + 1]
        names = [name for each in described for value in values.tolist() if (name := each.describe(value)) is not None]
        x = list(range(len(names))) or values.nan_to_num().tolist()
        unordered = any(field.column == column and field.role == "code" for field in influence.fields)
        task = self.network.task
        labels = list(map(str, task.classes)) or [""] * task.n_outputs
        drawn = (means.amax(0) - means.amin(0)).argsort(descending=True, stable=True)[:DRAWN_OUTPUTS].tolist()
        if isinstance(task, Classification) and task.n_outputs == 2:
            drawn = [task.positive]
        series = [Series(x, means[:, each].tolist(), labels[each], "points" if unordered else "line") for each in drawn]
        return Chart(influence.names[column], "", "Mean prediction", series, names)

    def worst_errors(self) -> list[Case]:
        rows, task = self.rows, self.network.task
        order = task.nonconformity(rows.outputs, rows.targets).amax(1).argsort(descending=True, stable=True)
        return self._cases(rows, order[:LISTED_ROWS])

    def suspects(self) -> list[Case]:
        kept = self.network.evidence.suspects
        rows = Predicted(kept.ids, kept.targets.cpu(), kept.values.cpu(), self.training)
        return self._cases(rows, torch.arange(min(kept.count, LISTED_ROWS))) if kept.count else []

    def _cases(self, rows: Predicted, places: Tensor) -> list[Case]:
        """Return those of the rows whose prediction is not their target."""
        task, ids = self.network.task, [rows.ids[place] for place in places.tolist()]
        predicted, confidences = task.decode(rows.outputs[places])
        sure = ["" if value != value else f"{value:.1%}" for value in confidences.tolist()]
        texts = task.describe(rows.targets[places]), task.describe(predicted), sure
        cases = map(Case, ids, *texts, self._previews(rows.source, ids))
        return [case for case in cases if case.target != case.prediction]

    def _previews(self, source: Rows | None, ids: Sequence[str]) -> list[Preview | None]:
        schema = self.network.schema
        places = {name: place for place, name in enumerate(source.ids)} if source and schema.has_items else {}
        return [preview(source, places[name], schema, THUMBNAIL) if source and name in places else None for name in ids]
