"""A comparison as files: a CSV, a Markdown table, plots, and one HTML page that needs none of the others."""

import base64
import re
from collections.abc import Mapping, Sequence
from datetime import date
from pathlib import Path
from tempfile import TemporaryDirectory

from matplotlib.figure import Figure

from nystrom.core.files import replacing
from nystrom.data import write_csv
from nystrom.reports.comparison.plots import factor, label, map_figure, score_figure
from nystrom.reports.comparison.results import MEASURES, Results, Row
from nystrom.reports.model.rounding import decimals_for, number
from nystrom.reports.pages import write_page
from nystrom.reports.pictures import save_figure


def table(results: Results) -> list[list[str]]:
    """Return the headings, then each row's mean ± standard deviation over seeds."""
    measures = [name for name in MEASURES if results.has(name)]
    settings = [name for name in ("size", "shots") if any(getattr(row, name) is not None for row in results.rows)]
    lines = [["Head", *(label(results, name) for name in (*settings, *measures)), "Seeds fitted"]]
    paired = results.best is not None
    lines[0] += ["Against the best"] * paired
    for row in results.rows:
        chosen = ["" if getattr(row, name) is None else str(getattr(row, name)) for name in settings]
        values = [_shown(results, row, name) for name in measures]
        lines.append([row.head + " †" * row.unlabeled, *chosen, *values, str(row.seeds)])
        lines[-1] += [_difference(results, row)] * paired
    return lines


def _decimals(results: Results, measure: str) -> int:
    """Return the decimals of a whole column of scores. An error in the target's units may need none."""
    if factor(results, measure) == 100:
        return 2
    smallest = min(abs(row.mean[measure]) for row in results.rows if measure in row.mean)
    has_unit = results.direction < 0 and measure != "kernel_error"
    return decimals_for(smallest / 10) if has_unit else 4


def _shown(results: Results, row: Row, measure: str) -> str:
    if measure not in row.mean:
        return ""
    scale, mean = factor(results, measure), row.mean[measure]
    if measure not in ("val", "test", "kernel_error"):
        return f"{mean:,.0f}" if mean >= 100 or measure in ("trained_parameters", "stored_numbers") else f"{mean:.2f}"
    digits = _decimals(results, measure)
    # A fit that no seed changes has no spread, and "± 0.00" would pass for certainty.
    spread = f" ± {number(scale * row.deviation[measure], digits)}" if row.deviation.get(measure) else ""
    return number(scale * mean, digits) + spread


def _difference(results: Results, row: Row) -> str:
    if row is results.best or (found := results.difference(row)) is None:
        return "best" if row is results.best else ""
    scale = factor(results, "val")
    mean, low, high = (number(scale * value, _decimals(results, "val"), "+") for value in found)
    return f"{mean} ({low} to {high})" + ", a tie" * results.is_tied(row)


def notes(results: Results) -> list[str]:
    """Return what a reader must know beside the table."""
    marks = ["† Used unlabelled rows."] if any(row.unlabeled for row in results.rows) else []
    counts = {record["val_rows"] for record in results.records if "val_rows" in record}
    marks += [f"Validation scores are from {max(counts):,} held-out rows."] if counts else []
    if any(0 < row.validated < row.seeds for row in results.rows):
        marks.append("They are cross-validated for the first seed alone.")
    if any(row.seeds > 1 for row in results.rows):
        marks.append("Figures that were measured for several seeds are means, and ± is their standard deviation.")
    if any(row.peer for row in results.rows):
        marks.append("Size and time to predict are measured, and compared, only for the heads.")
    return [*marks, *results.notes, *(f"{head} was skipped: {cause}" for head, cause in results.skipped.items())]


def advice(results: Results) -> dict[str, str]:
    """Return which heads to choose, and the flags of the best."""
    if not (results.best_head and results.best_flags):
        return results.advice()
    return results.advice() | {f"To fit {results.best_head.name}": results.best_flags}


def _verdict(results: Results) -> str:
    """Name the best head in a sentence, and any peer that is ahead of it."""
    head, best = results.best_head, results.best
    if head is None or best is None:
        return ""
    score = label(results, "val").removeprefix("Validation ")
    sentence = f"The best head is {head.name}, with a validation {score} of {_shown(results, head, 'val')}"
    if best is head:
        return f"{sentence}."
    relation = "tied with" if results.is_tied(head) else "behind"
    return f"{sentence}, {relation} {best.name} at {_shown(results, best, 'val')}."


def _markdown(results: Results) -> str:
    def plain(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$#!~])", r"\\\1", " ".join(text.split()))

    header, *rows = ["| " + " | ".join(map(plain, line)) + " |" for line in table(results)]
    rule = "|---" + "|---:" * (len(table(results)[0]) - 1) + "|"
    remarks = [*(f"{question}: {answer}" for question, answer in advice(results).items()), *notes(results)]
    return "\n".join([header, rule, *rows, "", *(f"- {plain(remark)}" for remark in remarks)]).rstrip() + "\n"


def write_report(
    results: Results, output: Path, title: str, facts: Mapping[str, str], axes: Sequence[str], size_name: str
) -> list[Path]:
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
            pictures[name] = _saved(figure, output / name)
    narrow_pictures = {}
    if measure and axes:
        with TemporaryDirectory() as folder:
            figure = score_figure(results, axes, measure, size_name, narrow=True)
            narrow_pictures["scores.png"] = _saved(figure, Path(folder, "scores.png"))

    write_page(
        output / "report.html",
        "comparison.html",
        title=f"{title}: {results.data}",
        facts={**facts, "Written": date.today().isoformat()},
        results=results,
        verdict=_verdict(results),
        table=table(results),
        notes=notes(results),
        pictures=pictures,
        narrow_pictures=narrow_pictures,
    )
    with replacing(output / "results.md") as draft:
        draft.write_text(_markdown(results), encoding="utf-8")
    return [output / name for name in ("results.csv", "results.md", "report.html", *pictures)]


def _saved(figure: Figure, path: Path) -> str:
    """Save a figure, and return it in base64."""
    save_figure(figure, path)
    return base64.b64encode(path.read_bytes()).decode()
