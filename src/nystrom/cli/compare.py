"""Compare heads on the same splits, and write a report. The same command resumes.

The grid is the `compare` section of a config. Its keys are flags too, such as --compare.seeds 5,
--compare.heads "[head/nystrom, head/compact]", --compare.sizes "[32, 128]" and --compare.shots "[5, 20]".
"""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

from nystrom.cli.terminal import Parser, print_summary, short_path
from nystrom.core.errors import InputError


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, __doc__)
    parser.add_config_flags()
    parser.add_argument("--output", type=Path, default=Path("comparison"), help="The folder (default: %(default)s).")
    parser.parse_known_args(arguments)

    from rich.console import Console
    from rich.table import Table

    from nystrom.cli.settings import resolve
    from nystrom.core.spec import check_arguments
    from nystrom.reports.comparison.files import advice, notes, table
    from nystrom.workflows.compare.comparison import compare
    from nystrom.workflows.compare.grid import Grid
    from nystrom.workflows.configs import parse_yaml, stack

    for field in fields(Grid):
        parser.add_argument(f"--compare.{field.name}")
    options, flags = parser.parse_with_settings(arguments)
    if any(flag.startswith("--model.head") for flag in flags):
        raise InputError("compare replaces model.head with each head of its grid. Put the setting in compare.heads.")
    config = stack(options.config)
    section = config.pop("compare", None) or {}
    check_arguments(Grid, section)
    for flag, text in vars(options).items():
        if flag.startswith("compare.") and text is not None:
            section[flag.removeprefix("compare.")] = parse_yaml(text, f"--{flag}")
    config = resolve(command, config, flags, options.allow_import)
    results, run_id = compare(config, Grid(**section), options.output, options.allow_import)

    headings, *rows = table(results)
    shown = Table(*headings, box=None)
    for row in rows:
        shown.add_row(*row)
    console = Console(markup=False, emoji=False, highlight=False)
    console.width = console.width if console.is_terminal else 200
    console.print(shown, *notes(results), sep="\n")
    print_summary(f"Run {run_id}", {}, **advice(results), report=short_path(options.output / "report.html"))
