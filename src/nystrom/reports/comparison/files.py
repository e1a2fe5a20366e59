"""A comparison as files: a CSV, a Markdown table, plots, and one HTML page that needs none of the others."""

import base64
import re
from collections.abc import Sequence
from pathlib import Path

from nystrom.core.files import replacing
from nystrom.data import write_csv
from nystrom.reports.comparison.plots import factor, label, map_figure, score_figure
from nystrom.reports.comparison.results import MEASURES, Results, Row
from nystrom.reports.pages import write_page
from nystrom.reports.pictures import save_figure


def table(results: Results) -> list[list[str]]:
    """Return the headings, then each row's mean ± standard deviation over seeds."""
    measures = [name for name in MEASURES if results.has(name)]
    settings = [name for name in ("size", "shots") if any(getattr(row, name) is not None for row in results.rows)]
    lines = [["Head", *(label(results, name) for name in (*settings, *measures)), "Seeds"]]
    paired = results.best is not None
    lines[0] += ["Against the best"] * paired
    for row in results.rows:
        chosen = ["" if getattr(row, name) is None else str(getattr(row, name)) for name in settings]
        values = [_shown(results, row, name) for name in measures]
        lines.append([row.head + " †" * row.unlabeled, *chosen, *values, str(row.seeds)])
        lines[-1] += [_difference(results, row)] * paired
    return lines


def _shown(results: Results, row: Row, measure: str) -> str:
    if measure not in row.mean:
        return ""
    scale, mean = factor(results, measure), row.mean[measure]
    if measure not in ("val", "test", "kernel_error"):
        return f"{mean:,.0f}" if mean >= 100 else f"{mean:.3g}"
    digits = 2 if scale == 100 else 4
    # A fit that no seed changes has no spread, and "± 0.00" would pass for certainty.
    spread = f" ± {scale * row.deviation[measure]:.{digits}f}" if row.deviation.get(measure) else ""
    return f"{scale * mean:.{digits}f}{spread}"


def _difference(results: Results, row: Row) -> str:
    if row is results.best or (found := results.difference(row)) is None:
        return "best" if row is results.best else ""
    scale = factor(results, "val")
    mean, low, high = (f"{scale * value:+.{2 if scale == 100 else 4}f}" for value in found)
    return f"{mean} ({low} to {high})" + ", a tie" * results.is_tied(row)


def notes(results: Results) -> list[str]:
    """Return what a reader must know beside the table."""
    marks = ["† Used unlabelled rows."] if any(row.unlabeled for row in results.rows) else []
    counts = {record["val_rows"] for record in results.records if "val_rows" in record}
    marks += [f"Validation scores are from {max(counts):,} held-out rows."] if counts else []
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

    parts = {"results": results, "table": table(results), "notes": notes(results), "pictures": pictures}
    write_page(output / "report.html", "comparison.html", title=f"{title}: {results.data}", **parts)
    with replacing(output / "results.md") as draft:
        draft.write_text(_markdown(results), encoding="utf-8")
    return [output / name for name in ("results.csv", "results.md", "report.html", *pictures)]
