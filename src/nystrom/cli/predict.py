"""``predict``."""

from collections.abc import Sequence
from pathlib import Path

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import short_path
from nystrom.data.output import check_format, write_table
from nystrom.workflows.predict import predict


def main(command: str, arguments: Sequence[str]) -> None:
    parser = make_parser(command)
    parser.add_argument(
        "--output", default="predictions.csv", help="The .csv, .tsv, .parquet or .xlsx to write (default: %(default)s)."
    )
    request = parse_request(command, parser, arguments)
    request.check_output(request.options.output)
    check_format(request.options.output)
    table = predict(request.config, request.require_checkpoint(command), request.options.allow_import)
    if table is not None:
        write_table(request.options.output, table)
        print(f"Wrote {len(table):,} predictions to {short_path(Path(request.options.output))}")
