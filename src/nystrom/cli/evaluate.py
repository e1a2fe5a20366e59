"""``validate`` and ``test``."""

from collections.abc import Sequence

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import print_summary, short_path, write_results

#: Of more classes than this, only the hardest have their recall printed.
SHOWN_RECALLS = 10


def main(command: str, arguments: Sequence[str]) -> None:
    parser = make_parser(command)
    parser.add_results_flag()
    request = parse_request(command, parser, arguments)

    from nystrom.workflows.evaluate import evaluate

    options, config, saved = request.options, request.config, request.require_checkpoint(command)
    request.check_output(options.results)
    split = "test" if command == "test" else "val"
    outcome = evaluate(config, saved, split, whole=request.names_data, allow_import=options.allow_import)
    if outcome.main:
        write_results(options.results, outcome.run_id, outcome.checkpoint, metrics=outcome.metrics)
        recalls = sorted((name for name in outcome.metrics if "/recall/" in name), key=outcome.metrics.__getitem__)
        shown = {name: value for name, value in outcome.metrics.items() if name not in recalls[SHOWN_RECALLS:]}
        lines = {"report": short_path(outcome.report)} if outcome.report else {}
        print_summary(
            f"Scores of the model of run {outcome.run_id}" if outcome.run_id else "Scores",
            shown,
            **lines,
            next="nystrom ui",
        )
