"""``predict``."""

from collections.abc import Sequence
from pathlib import Path

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import short_path
from nystrom.data import write_csv
from nystrom.workflows.predict import predict


def main(command: str, arguments: Sequence[str]) -> None:
    parser = make_parser(command)
    parser.add_argument("--output", default="predictions.csv", help="The CSV to write (default: %(default)s).")
    request = parse_request(command, parser, arguments)
    request.check_output(request.options.output)
    rows = predict(request.config, request.require_checkpoint(command), request.options.allow_import)
    if rows is not None:
        write_csv(request.options.output, ["id", "prediction", "confidence"], rows)
        print(f"Wrote {len(rows):,} predictions to {short_path(Path(request.options.output))}")
