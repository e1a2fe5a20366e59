"""``fit``."""

from collections.abc import Sequence

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import print_summary, short_path, write_results
from nystrom.core.signals import Interrupted
from nystrom.workflows.fit import fit
from nystrom.workflows.setup import Outcome

HEADLINES = ("val/accuracy", "val/micro_f1", "val/rmse", "val/r2", "head/trained_parameters", "head/stored_numbers")


def main(command: str, arguments: Sequence[str]) -> None:
    parser = make_parser(command)
    parser.add_results_flag()
    request = parse_request(command, parser, arguments)
    request.check_output(request.options.results)
    try:
        outcome = fit(request.config, request.saved, allow_import=request.options.allow_import)
    except Interrupted as stop:
        stop.add_note("`nystrom fit --ckpt_path latest` resumes from its last checkpoint, if it saved one.")
        raise
    _report_fit(outcome, request.options.results, request.options.allow_import)


def _report_fit(outcome: Outcome, results: str | None, allow_import: Sequence[str]) -> None:
    if not outcome.main or outcome.checkpoint is None:
        return
    write_results(results, outcome.run_id, outcome.checkpoint, metrics=outcome.metrics)
    print_summary(
        f"Fitted in {outcome.metrics['fit/seconds']:.1f} s as run {outcome.run_id}",
        {name: outcome.metrics[name] for name in HEADLINES if name in outcome.metrics},
        **estimate_line(outcome),
        checkpoint=short_path(outcome.checkpoint),
        next=next_step(outcome) + "".join(f" --allow_import {package}" for package in allow_import),
    )


def estimate_line(outcome: Outcome) -> dict[str, str]:
    return {"estimate": outcome.estimate.describe(outcome.feed.network.task)} if outcome.estimate else {}


def next_step(outcome: Outcome) -> str:
    """Return the command to type after a fit."""
    if "test" in outcome.data.selections:
        return f"nystrom test --ckpt_path {outcome.run_id}"
    return f"nystrom predict --ckpt_path {outcome.run_id} --data.path NEW_DATA --output predictions.csv"
