"""``fit``, ``validate``, ``test`` and ``predict``."""

from collections.abc import Sequence
from pathlib import Path

from nystrom.cli import COMMANDS
from nystrom.cli.settings import resolve
from nystrom.cli.terminal import Parser, check_output, print_summary, short_path, write_results
from nystrom.core.errors import InputError
from nystrom.core.signals import Interrupted
from nystrom.data import write_csv
from nystrom.training import experiment
from nystrom.training.config import stack
from nystrom.training.experiment import Outcome, Saved

HEADLINES = ("val/accuracy", "val/rmse", "val/r2", "head/trained_parameters", "head/stored_numbers")


def _parser(command: str) -> Parser:
    parser = Parser(command, COMMANDS[command][1] + ".")
    parser.add_config_flags()
    parser.epilog = None
    parser.add_argument("--ckpt_path", help='A checkpoint file, a run id or "latest". With fit, it resumes.')
    if command == "predict":
        parser.add_argument("--output", default="predictions.csv", help="The CSV to write (default: %(default)s).")
    else:
        parser.add_argument(
            "--results", help="Also write the run id, the checkpoint and the metrics to this JSON file."
        )
    return parser


def main(command: str, arguments: Sequence[str]) -> None:
    parser = _parser(command)
    if {"-h", "--help"} & set(arguments):
        print(parser.format_help() + "\nSettings, which a config file may hold too:\n")
        resolve(command, {}, ["--help"], ())
    options, flags = parser.parse_known_args(arguments)
    saved = options.ckpt_path and Saved.find(options.ckpt_path, resume=command == "fit")
    base = saved.config if saved else None
    if base and command != "fit":
        # How a model was trained says nothing of the machine that uses it.
        base = {**base, "trainer": {}}
    config = resolve(command, stack(options.config, base), flags, options.allow_import)
    inputs = [
        config["data"]["path"],
        *options.config,
        *([saved.path, saved.config["data"].get("path")] if saved else []),
    ]
    check_output(options.output if command == "predict" else options.results, *inputs)
    if command == "fit":
        try:
            outcome = experiment.fit(config, saved, allow_import=options.allow_import)
        except Interrupted as stop:
            stop.add_note("Once a checkpoint is saved, `nystrom fit --ckpt_path latest` resumes from it.")
            raise
        _report_fit(outcome, options.results)
    elif not base:
        raise InputError(f"{command} needs a trained model. Add --ckpt_path with a file, a run id or `latest`.")
    elif command == "predict":
        output = Path(options.output)
        if (rows := experiment.predict(config, saved, options.allow_import)) is not None:
            write_csv(output, ["id", "prediction", "confidence"], rows)
            print(f"Wrote {len(rows):,} predictions to {short_path(output)}")
    else:
        named = any(flag.startswith("--data.path") for flag in flags) or config["data"]["path"] != base["data"].get(
            "path"
        )
        split = "test" if command == "test" else "val"
        outcome = experiment.evaluate(config, saved, split, whole=named, allow_import=options.allow_import)
        if outcome.main:
            write_results(options.results, outcome.run_id, outcome.checkpoint, metrics=outcome.metrics)
            print_summary(f"Run {outcome.run_id}", outcome.metrics, next="nystrom ui")


def _report_fit(outcome: Outcome, results: str | None) -> None:
    if not outcome.main or outcome.checkpoint is None:
        return
    write_results(results, outcome.run_id, outcome.checkpoint, metrics=outcome.metrics)
    print_summary(
        f"Fitted in {outcome.metrics['fit/seconds']:.1f} s as run {outcome.run_id}",
        {name: outcome.metrics[name] for name in HEADLINES if name in outcome.metrics},
        checkpoint=short_path(outcome.checkpoint),
        next=next_step(outcome),
    )


def next_step(outcome: Outcome) -> str:
    """Return the command to type after a fit."""
    if "test" in outcome.module.data.selections:
        return f"nystrom test --ckpt_path {outcome.run_id}"
    return f"nystrom predict --ckpt_path {outcome.run_id} --data.path NEW_DATA --output predictions.csv"
