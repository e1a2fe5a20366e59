"""``report``."""

from collections.abc import Sequence
from pathlib import Path

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import short_path
from nystrom.core.errors import InputError


def main(command: str, arguments: Sequence[str]) -> None:
    parser = make_parser(command)
    parser.add_argument("--output", default="report.html", help="The page to write (default: %(default)s).")
    request = parse_request(command, parser, arguments)

    from nystrom.workflows.report import report

    options, saved = request.options, request.require_checkpoint(command)
    request.check_output(options.output)
    if (output := Path(options.output)).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--output is {output}, but a report is a web page. End the name with .html.")
    if report(request.config, saved, output, named=request.names_data, allow_import=options.allow_import):
        print(f"Wrote {short_path(output)}")
