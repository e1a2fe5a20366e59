"""``fit``."""

from collections.abc import Sequence

from nystrom.cli.request import make_parser, parse_request
from nystrom.cli.terminal import print_summary, short_path, write_results
from nystrom.core.messages import counted, shown
from nystrom.core.signals import Interrupted
from nystrom.data.selections import POOLS
from nystrom.reports.model.subject import describe_model, describe_target
from nystrom.workflows.fit import fit
from nystrom.workflows.setup import Outcome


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
    network = outcome.feed.network
    imports = "".join(f" --allow_import {package}" for package in allow_import)
    numbers = counted(int(outcome.metrics["head/stored_numbers"]), "number")
    print_summary(
        f"Fitted in {outcome.metrics['fit/seconds']:.1f} s as run {outcome.run_id}",
        {},
        learned=f"To predict {describe_target(network)}, from {_sources(outcome)}.",
        model=f"{describe_model(network, network.description())}. The head stores {numbers}.",
        estimate=_quality(outcome),
        checkpoint=short_path(outcome.checkpoint),
        next="\n".join(step + imports for step in _next_steps(outcome)),
    )


def _sources(outcome: Outcome) -> str:
    sizes = {name: len(each.index) for name, each in outcome.data.selections.items()}
    labelled = sizes["train"] + sizes.get("val", 0) * outcome.data.has_default_validation
    unlabelled = sum(sizes.get(name, 0) for name in POOLS)
    parts = ["the class names"] if "anchors" in (outcome.feed.soft_labels or {}) else []
    counts = {"labelled row": labelled, "unlabelled row": unlabelled}
    parts += [counted(count, noun) for noun, count in counts.items() if count]
    return " and ".join(parts)


def _quality(outcome: Outcome) -> str:
    task = outcome.feed.network.task
    if outcome.estimate:
        doubt = "" if outcome.estimate.beats_baseline(task) else "\nThese rows do not show that the model is better."
        return f"{outcome.estimate.describe(task)}.{doubt}"
    metric = task.headline()
    if (value := outcome.metrics.get(f"val/{metric}")) is not None:
        return f"{metric} {shown(metric, value)} on the validation rows."
    return "Not known, since no labelled row was held out."


def estimate_line(outcome: Outcome) -> dict[str, str]:
    return {"estimate": outcome.estimate.describe(outcome.feed.network.task)} if outcome.estimate else {}


def next_step(outcome: Outcome) -> str:
    """Return the command to type after a fit."""
    if "test" in outcome.data.selections:
        return f"nystrom test --ckpt_path {outcome.run_id}"
    return f"nystrom predict --ckpt_path {outcome.run_id} --data.path NEW_DATA --output predictions.csv"


def _next_steps(outcome: Outcome) -> list[str]:
    """Return that command, then the report if it has scores to show, and then more labelling if rows lack labels."""
    steps = [next_step(outcome)]
    if outcome.estimate:
        steps.append(f"nystrom report --ckpt_path {outcome.run_id}")
    if "unlabeled" in outcome.data.selections:
        steps.append(f"nystrom suggest --ckpt_path {outcome.run_id}")
    return steps
