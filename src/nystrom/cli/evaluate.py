"""``validate`` and ``test``."""

from collections.abc import Sequence

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import print_summary, write_results
from nystrom.workflows.evaluate import evaluate


def main(command: str, arguments: Sequence[str]) -> None:
    parser = make_parser(command)
    parser.add_results_flag()
    request = parse_request(command, parser, arguments)
    options, config, saved = request.options, request.config, request.require_checkpoint(command)
    request.check_output(options.results)
    flagged = any(flag.startswith("--data.path") for flag in request.flags)
    named = flagged or config["data"]["path"] != saved.config["data"].get("path")
    split = "test" if command == "test" else "val"
    outcome = evaluate(config, saved, split, whole=named, allow_import=options.allow_import)
    if outcome.main:
        write_results(options.results, outcome.run_id, outcome.checkpoint, metrics=outcome.metrics)
        print_summary(f"Run {outcome.run_id}" if outcome.run_id else "Scores", outcome.metrics, next="nystrom ui")
