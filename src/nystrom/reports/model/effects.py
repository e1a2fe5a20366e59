"""Charts of each column's contributions against its values, over training rows."""

from dataclasses import replace

import torch
from torch import Tensor

from nystrom.inference.contributions import Contributions
from nystrom.reports.model.charts import Chart, Series
from nystrom.tasks import Classification

DRAWN_OUTPUTS, NAMED_PLACES = 4, 16


def effect_charts(contributions: Contributions, count: int) -> list[Chart]:
    """Return the charts of the most important plain columns, on one scale so that their sizes compare."""
    network = contributions.network
    owners, inputs = network.schema.column_of_each_input, network.sample_inputs().float().cpu()
    positions, values = contributions.of_training_rows()
    charts = []
    for column in [each for each in contributions.importances() if each in owners and inputs.numel()][:count]:
        cells = inputs[positions, owners.index(column)]
        if (known := ~cells.isnan()).any():
            own = values[known, contributions.columns.index(column)]
            charts.append(_chart(contributions, column, cells[known], own))
    heights = [height for chart in charts for series in chart.series for height in series.y]
    return [replace(chart, y_range=(min(heights), max(heights))) for chart in charts]


def _chart(contributions: Contributions, column: int, cells: Tensor, values: Tensor) -> Chart:
    schema, task = contributions.network.schema, contributions.task
    names: list[str] = []
    if schema.columns and (described := schema.columns[column]).describe(float(cells[0])) is not None:
        distinct, places, counts = cells.unique(return_inverse=True, return_counts=True)
        if described.fields(0)[0].role == "code":
            ticks = counts.argsort(descending=True, stable=True)[:NAMED_PLACES].sort().values
            drawn = torch.isin(places, ticks)
            cells, values, labelled = torch.searchsorted(ticks, places[drawn]), values[drawn], distinct[ticks]
        else:
            # Dates and times lie on an even scale, whose ticks are named.
            steps, span = min(len(distinct), NAMED_PLACES // 2) - 1, (distinct[-1] - distinct[0]).clamp(min=1e-30)
            cells, labelled = (cells - distinct[0]) / span * steps, torch.linspace(distinct[0], distinct[-1], steps + 1)
        names = [str(described.describe(value)) for value in labelled.tolist()]
    labels = [f"to the probability of {name}" for name in task.classes] or list(getattr(task, "names", ())) or [""]
    outputs = values.abs().mean(0).argsort(descending=True, stable=True)[:DRAWN_OUTPUTS].tolist()
    if isinstance(task, Classification) and task.n_outputs == 2:
        outputs = [task.positive]
    series = [Series(cells.tolist(), values[:, each].tolist(), labels[each], "points") for each in outputs]
    return Chart(schema.input_names[column], "", "Contribution", series, names)
