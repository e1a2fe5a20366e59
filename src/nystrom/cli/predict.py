"""``predict``."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path

import yaml

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import short_path


def _names(text: str) -> list[str] | str:
    """Read ``[a, b]`` as a list in which every name stays text."""
    try:
        names = yaml.load(text, yaml.BaseLoader) if text.startswith("[") else text
    except yaml.YAMLError:
        return text
    return names if isinstance(names, list) and all(isinstance(name, str) for name in names) else text


def main(command: str, arguments: Sequence[str]) -> None:
    parser = make_parser(command)
    parser.add_argument(
        "--output", default="predictions.csv", help="The .csv, .tsv, .parquet or .xlsx to write (default: %(default)s)."
    )
    parser.add_argument(
        "--keep", type=_names, default=(), metavar="COLS", help="Copy these input columns: a name or a list."
    )
    parser.add_switch("--probabilities", "Add each class's probability.")
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="P",
        help="Of two classes, predict the positive one from this probability up. Of more, predict none below it.",
    )
    parser.add_argument(
        "--coverage", type=float, metavar="P", help="Add a set of classes, or bounds, that hold the truth this often."
    )
    parser.add_switch("--novelty", "Add each row's novelty percentile among held-out rows, from 0 to 1.")
    parser.add_argument(
        "--explain", type=int, default=0, metavar="K", help="Add K similar training rows, and a table's K main columns."
    )
    parser.add_quantiles_flag()
    parser.add_switch("--contributions", "Add a baseline, and what each of a table's columns adds to it.")
    request = parse_request(command, parser, arguments)

    from nystrom.data.formats.output import check_format, write_table
    from nystrom.inference.answers import Question
    from nystrom.workflows.predict import predict

    request.check_output(request.options.output)
    check_format(request.options.output)
    question = Question(**{field.name: getattr(request.options, field.name) for field in fields(Question)})
    table = predict(request.config, request.require_checkpoint(command), question, request.options.allow_import)
    if table is not None:
        count = write_table(request.options.output, table)
        print(f"Wrote {count:,} predictions to {short_path(Path(request.options.output))}")
