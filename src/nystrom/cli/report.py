"""``report``."""

from collections.abc import Sequence
from pathlib import Path

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import short_path


def main(command: str, arguments: Sequence[str]) -> None:
    parser = make_parser(command)
    parser.add_argument("--output", default="report.html", help="The page to write (default: %(default)s).")
    request = parse_request(command, parser, arguments)

    from nystrom.reports.pages import check_page_name
    from nystrom.workflows.report import report

    options, saved = request.options, request.require_checkpoint(command)
    request.check_output(options.output)
    output = Path(options.output)
    check_page_name("--output", output)
    if report(request.config, saved, output, named=request.names_data, allow_import=options.allow_import):
        print(f"Wrote {short_path(output)}")
