"""List the unlabelled rows most worth labelling next, and write a page beside the list to label them on."""

from collections.abc import Sequence
from pathlib import Path

from nystrom.cli.terminal import Parser, check_output, print_summary, short_path
from nystrom.core.errors import InputError, check_count
from nystrom.core.messages import warn

SHEET_IMAGES = 400


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, __doc__)
    parser.add_config_flags()
    parser.add_argument("--ckpt_path", help="Use this model's features and doubts: a file, a run id or `latest`.")
    parser.add_argument("--count", type=int, default=20, help="How many rows to list (default: %(default)s).")
    parser.add_argument(
        "--output", type=Path, default=Path("next.csv"), help="A .csv, .tsv, .parquet or .xlsx (default: %(default)s)."
    )
    options, flags = parser.parse_with_settings(arguments)
    check_count("--count", options.count)
    if options.output.suffix.lower() in (".png", ".html"):
        raise InputError(
            "--output names the table, beside which the page and the pictures go. Give it the ending .csv."
        )

    import torch

    from nystrom.cli.request import without_stale_labels
    from nystrom.cli.settings import resolve
    from nystrom.data.formats.output import as_typed, check_format, write_table
    from nystrom.reports.pictures import contact_sheet, save_figure
    from nystrom.workflows.checkpoints import LoadedCheckpoint
    from nystrom.workflows.configs import stack
    from nystrom.workflows.suggest import suggested_rows

    check_format(options.output)
    saved = options.ckpt_path and LoadedCheckpoint.find(options.ckpt_path)
    config = resolve(command, stack(options.config, saved.config if saved else None), flags, options.allow_import)
    config = without_stale_labels(config, saved, flags) if saved else config
    check_output(
        options.output,
        config["data"].get("path"),
        config["data"].get("labels"),
        saved.path if saved else None,
        *options.config,
    )
    if Path("labels.csv").is_file() and not config["data"].get("labels"):
        warn("labels.csv is not on this sheet, which saves under that name. To keep it, add --data.labels labels.csv.")
    suggestions = suggested_rows(config, saved, options.count, options.allow_import)
    rows = suggestions.rows
    write_table(options.output, {"id": as_typed(rows.ids), "rank": list(range(1, len(rows) + 1))})
    suggestions.write_sheet(sheet := options.output.with_suffix(".html"))
    lines = {"sheet": short_path(sheet)}
    if (images := rows[torch.arange(min(len(rows), SHEET_IMAGES))]).ndim == 4 and images.shape[1] in (1, 3):
        captions = [f"{rank}: {Path(name).name[-16:]}" for rank, name in enumerate(rows.ids[:SHEET_IMAGES], 1)]
        save_figure(contact_sheet(images, captions, "Label these next"), options.output.with_suffix(".png"))
        lines["pictures"] = short_path(options.output.with_suffix(".png"))
    title = f"Wrote {len(rows):,} suggestions to {short_path(options.output)}"
    step = "label them in the sheet, then run nystrom fit with --data.labels labels.csv"
    print_summary(title, {}, **lines, next=step + " and the same --data.class_names" * bool(suggestions.names))
