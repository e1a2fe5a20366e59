"""A study from start to finish: its parent run, its workers, and the best model."""

import json
import multiprocessing
import os
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from optuna.trial import FrozenTrial, TrialState

from nystrom.core.errors import InputError
from nystrom.reports.study import draw_study
from nystrom.tracking.store import Run
from nystrom.workflows.configs import flatten, spelt_out
from nystrom.workflows.configs.checks import FREE_ON_RESUME
from nystrom.workflows.setup import Outcome
from nystrom.workflows.tune.storage import ERROR
from nystrom.workflows.tune.worker import COSTS, StudySpec, Worker

Surroundings = Callable[[], AbstractContextManager[object]]


@dataclass(frozen=True)
class Tuned:
    """A finished study. ``outcome`` is the best trial's config fitted again, and saved in the parent run."""

    outcome: Outcome
    config_file: Path
    best: FrozenTrial
    trials: list[FrozenTrial]
    front: list[FrozenTrial]


class _ParentRun(Run):
    """The best config changes when a study is resumed, and only tags can."""

    def log_params(self, params: Mapping[str, object]) -> None:
        for key in self.client.get_run(self.id).data.tags:
            if key.startswith("best.") and "seed_everything" in params:
                self.client.delete_tag(self.id, key)
        self.tag({f"best.{key}": value for key, value in params.items() if not key.startswith("data.groups")})


def tune(spec: StudySpec, workers: int = 1, surroundings: Surroundings = nullcontext) -> Tuned:
    """Run or resume a study. Each further worker process runs inside ``surroundings``."""
    worker = Worker(spec)
    spec = worker.spec
    with _open_parent(worker) as parent:
        if workers > 1:
            _run_workers(spec, parent.id, workers, surroundings)
        # Whatever killed workers have left undone is finished here.
        worker.work(parent)
        trials = worker.study.get_trials()
        complete = [trial for trial in trials if trial.state == TrialState.COMPLETE]
        if not complete:
            causes = [trial.user_attrs[ERROR] for trial in trials if ERROR in trial.user_attrs]
            raise InputError(f"No trial has finished. {causes[0] if causes else 'Raise --trials.'}")
        best = min(
            complete, key=lambda trial: (-worker.runner.direction * trial.values[0], *trial.values[1:], trial.number)
        )
        front = sorted(worker.study.best_trials, key=lambda trial: trial.values[-1]) if spec.against else []
        score = f"{'val' if worker.validates else 'cv'}/{worker.runner.metric}"
        draw_study(worker.study, score, spec.against and COSTS[spec.against], parent.folder)
        saving = _ParentRun(worker.store, worker.store.client.get_run(parent.id))
        outcome = worker.runner.fit(worker.space.apply(spec.config, best.params), saving, saves=True)
        parent.tag({"study.best_trial": best.number})
        parent.log_metrics((len(trials), {f"study/best_{worker.runner.metric}": best.values[0]}))
    outcome = replace(outcome, metrics={score: best.values[0], **outcome.metrics})
    return Tuned(outcome, parent.folder / "config.yaml", best, trials, front)


def _open_parent(worker: Worker) -> Run:
    """Return the study's one parent run, having checked that this command asks the same question as the first."""
    spec, study = worker.spec, worker.study
    config = spelt_out({**worker.runner.config, "trainer": {}})
    settings = {key: value for key, value in flatten(config).items() if key.removeprefix("data.") not in FREE_ON_RESUME}
    question = {
        "data": worker.runner.data_identity(test=False),
        "search": spec.search,
        "objective": spec.against,
        "config": settings,
        "encoding": worker.runner.data.dataset.schema.version,
        "metric": worker.runner.config["model"].get("metric"),
        "cross_validates": not worker.validates,
        "copies_together": worker.runner.data.dataset.schema.copies_together,
    }
    question = json.loads(json.dumps(question))
    with worker.storage.exclusive():
        if "question" not in study.user_attrs:
            study.set_user_attr("question", question)
        first: dict[str, Any] = {"metric": None, **study.user_attrs["question"]}
        # The data's identity covers the task, whether that was named or inferred.
        for each in (first, question):
            each["config"] = {key: value for key, value in each["config"].items() if key != "data.task"}
        for part, before in first.items():
            now = question[part]
            # Settings that a later release adds must not lock a study out.
            if ({key: now.get(key) for key in before} if part == "config" else now) != before:
                raise InputError(
                    f"Study {spec.study!r} was started with another {part}, so the trials would not compare. "
                    "Repeat the first command, or choose a new --study name."
                )
        if parent := worker.store.find_run(study.user_attrs.get("run_id")):
            return parent.reopen()
        parent = worker.store.start_run(spec.study, tags={"study.name": spec.study})
        study.set_user_attr("run_id", parent.id)
        return parent


def _run_workers(spec: StudySpec, parent_id: str, count: int, surroundings: Surroundings) -> None:
    threads = max(1, torch.get_num_threads() // count)
    context = multiprocessing.get_context("spawn")
    processes = [
        context.Process(target=_work, args=(spec, parent_id, index, threads, surroundings)) for index in range(count)
    ]
    try:
        for process in processes:
            process.start()
        for process in processes:
            process.join()
    finally:
        for process in filter(lambda process: process.is_alive(), processes):
            process.terminate()
            process.join()


def _work(spec: StudySpec, parent_id: str, index: int, threads: int, surroundings: Surroundings) -> None:
    from threadpoolctl import threadpool_limits

    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = str(threads)
    torch.set_num_threads(threads)
    with surroundings(), threadpool_limits(threads):
        worker = Worker(spec, index % torch.cuda.device_count() if torch.cuda.is_available() else None)
        if parent := worker.store.find_run(parent_id):
            worker.work(parent)
