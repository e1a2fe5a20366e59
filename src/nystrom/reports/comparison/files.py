"""A comparison as files: a CSV, a Markdown table, plots, and one HTML page that needs none of the others."""

import base64
import re
from collections.abc import Sequence
from importlib import resources
from pathlib import Path

import jinja2

from nystrom.core.files import replacing
from nystrom.data import write_csv
from nystrom.reports.comparison.plots import factor, label, map_figure, score_figure
from nystrom.reports.comparison.results import MEASURES, Results, Row
from nystrom.reports.pictures import save_figure


def table(results: Results) -> list[list[str]]:
    """Return the headings, then each row's mean ± standard deviation over seeds."""
    measures = [name for name in MEASURES if results.has(name)]
    settings = [name for name in ("size", "shots") if any(getattr(row, name) is not None for row in results.rows)]
    lines = [["Head", *(label(results, name) for name in (*settings, *measures)), "Seeds"]]
    for row in results.rows:
        chosen = ["" if getattr(row, name) is None else str(getattr(row, name)) for name in settings]
        values = [_shown(results, row, name) for name in measures]
        lines.append([row.head + " †" * row.unlabeled, *chosen, *values, str(row.seeds)])
    return lines


def _shown(results: Results, row: Row, measure: str) -> str:
    if measure not in row.mean:
        return ""
    scale, mean = factor(results, measure), row.mean[measure]
    if measure not in ("val", "test", "kernel_error"):
        return f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}"
    digits = 2 if scale == 100 else 4
    spread = f" ± {scale * row.deviation[measure]:.{digits}f}" if measure in row.deviation else ""
    return f"{scale * mean:.{digits}f}{spread}"


def notes(results: Results) -> list[str]:
    """Return what a reader must know beside the table."""
    marks = ["† Used unlabelled rows."] if any(row.unlabeled for row in results.rows) else []
    return [*marks, *results.notes, *(f"{head} was skipped: {cause}" for head, cause in results.skipped.items())]


def _markdown(results: Results) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$#!~])", r"\\\1", " ".join(text.split()))

    header, *rows = ["| " + " | ".join(map(plain, line)) + " |" for line in table(results)]
    rule = "|---" + "|---:" * (len(table(results)[0]) - 1) + "|"
    remarks = [*(f"{question}: {answer}" for question, answer in results.advice().items()), *notes(results)]
    return "\n".join([header, rule, *rows, "", *(f"- {plain(remark)}" for remark in remarks)]).rstrip() + "\n"


def write_report(results: Results, output: Path, title: str, axes: Sequence[str], size_name: str) -> list[Path]:
    """Write every file, with the score drawn against each of ``axes``, and return their paths."""
    columns = ["head", "size", "shots", "seed", *MEASURES, "unlabeled", "error"]
    names = [f"{name}_{results.metric}" if name in ("val", "test") else name for name in columns]
    cells = [["" if record.get(name) is None else record[name] for name in columns] for record in results.records]
    write_csv(output / "results.csv", names, cells)

    measure = next((name for name in ("kernel_error", "test", "val") if results.has(name)), None)
    figures = {
        "scores.png": measure and axes and score_figure(results, axes, measure, size_name),
        "maps.png": map_figure(results),
    }
    pictures = {}
    for name, figure in figures.items():
        if figure:
            save_figure(figure, output / name)
            pictures[name] = base64.b64encode((output / name).read_bytes()).decode()

    source = resources.files(__package__).joinpath("page.html").read_text(encoding="utf-8")
    page = jinja2.Template(source, autoescape=True, trim_blocks=True).render(
        title=title, results=results, table=table(results), notes=notes(results), pictures=pictures
    )
    for name, text in {"results.md": _markdown(results), "report.html": page}.items():
        with replacing(output / name) as draft:
            draft.write_text(text, encoding="utf-8")
    return [output / name for name in ("results.csv", "results.md", "report.html", *pictures)]
