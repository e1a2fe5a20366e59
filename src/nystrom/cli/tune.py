"""Search for better settings with Optuna. The same command resumes a study."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from nystrom.cli.terminal import (
    Parser,
    check_output,
    print_summary,
    quiet_lightning,
    short_path,
    terminal,
    write_results,
)
from nystrom.core.errors import check_count


@contextmanager
def _worker_terminal() -> Iterator[None]:
    from nystrom.core.progress import show_progress

    with terminal():
        quiet_lightning()
        show_progress(None)
        yield


def main(command: str, arguments: Sequence[str]) -> None:
    parser = Parser(command, __doc__)
    parser.add_config_flags()
    parser.add_argument("--search", help="A file or shipped name. Left out, search/table_preset or search/default.")
    parser.add_argument("--study", default="default", help="The study's name (default: %(default)s).")
    parser.add_argument("--trials", type=int, default=30, help="The total over workers and resumes (default: 30).")
    parser.add_argument("--workers", type=int, default=1, help="Trials at once, each on one device (default: 1).")
    parser.add_argument("--storage", help="A database URL such as postgresql://HOST/DB. Left out, mlruns/optuna.db.")
    parser.add_argument("--against", choices=["size", "time"], help="Also minimise stored size or prediction time.")
    parser.add_argument("--results", help="Also write the best model and all trials to this JSON file.")
    options, flags = parser.parse_with_settings(arguments)
    check_count("--trials", options.trials)
    check_count("--workers", options.workers)

    from nystrom.cli.fit import estimate_line, next_step
    from nystrom.cli.settings import resolve
    from nystrom.workflows.configs import leave_head_open, read_config, stack
    from nystrom.workflows.tune.study import tune
    from nystrom.workflows.tune.worker import StudySpec

    config = resolve(
        command, leave_head_open(stack(options.config), options.config, flags), flags, options.allow_import
    )
    check_output(options.results, config["data"].get("path"), options.search, *options.config)
    search = read_config(options.search) if options.search else None
    spec = StudySpec(
        config, search, options.study, options.trials, options.storage, options.against, options.allow_import
    )
    tuned = tune(spec, options.workers, _worker_terminal)
    outcome = tuned.outcome
    trials = [
        {
            "params": trial.params,
            "value": (trial.values or [None])[0],
            "state": trial.state.name,
            "values": trial.values,
        }
        for trial in tuned.trials
    ]
    front = [trial.number for trial in tuned.front]
    write_results(
        options.results, outcome.run_id, outcome.checkpoint, metrics=outcome.metrics, trials=trials, front=front
    )
    lines = {key: f"{value:.4g}" if isinstance(value, float) else value for key, value in tuned.best.params.items()}
    if failed := sum(trial["state"] == "FAIL" for trial in trials):
        lines["failed trials"] = failed
    for trial in tuned.front:
        lines[f"front: trial {trial.number}"] = f"{trial.values[0]:.4f} at {options.against} {trial.values[1]:.6g}"
    print_summary(
        f"The best of {len(trials)} trials is trial {tuned.best.number}"
        + ("" if tuned.best.params else ", the default"),
        dict(list(outcome.metrics.items())[:1]) | {"head/stored_numbers": outcome.metrics["head/stored_numbers"]},
        **{**lines, **estimate_line(outcome), "best config": short_path(tuned.config_file), "next": next_step(outcome)},
    )
